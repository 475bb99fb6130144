# What the `lightning` command knows of this product. streamkit itself names none of it.

# A checkpoint's word imports classes from these packages, and from no others.
packages: [tcmbn_lightning, sftl_lightning]
# The fits of a sweep start with these imported.
preloaded: [tcmbn_lightning]
# `lightning fit --help` shows these configs' data settings.
own_table_configs: [events, tensor]
installed_data: Dunnhumby's one-year edition is installed with this program.

# Each one's function, and its line in `lightning --help`.
commands:
  fit: [streamkit.cli.subcommands:fit, "Train a model, then score its best checkpoint on the test split"]
  update: [streamkit.cli.subcommands:update, "Score a checkpoint on a table's later rows, and then learn from them"]
  validate: [streamkit.cli.subcommands:validate, Score a checkpoint on the validation split]
  test: [streamkit.cli.subcommands:test, Score a checkpoint on the test split]
  predict: [streamkit.cli.subcommands:predict, "Write each entity's next event or horizon, or a tensor's forecasts and fills"]
  graph: [tcmbn_lightning.graph_command:graph, Draw which labels go together]
  sweep: [streamkit.sweeps.sweep:sweep, "Run a W&B sweep file on this machine, with no account"]
  reproduce: [tcmbn_lightning.experiments.reproduce:reproduce, Run one of the TCMBN paper's tables]
  download: [streamkit.storage.downloads:download, Fetch the public data sets into the data folder]

# Each one's type, and its line in `lightning predict --help`. The model's task gets them.
predict_options:
  top_k: [builtins:int, "For events: only so many labels of each entity."]
  as_of: [builtins:str, "For events: today's date. Rows from then on are ignored. By default, just after the last row."]
  only: [builtins:str, "For events: new, for labels that the entity has never had, or repeat."]
  explain: [builtins:bool, "For events: add a reason to each row."]
  horizon: [builtins:str, "For tensors: forecast every series this far ahead, such as 24h, at its usual step."]
  grid: [builtins:str, "For tensors: fill every series' past at this step, such as 1h. With --horizon, the forecast's step."]
  wide: [builtins:bool, "For tensors: with --horizon or --grid, a column for each variable."]

examples:
  - lightning download defi
  - lightning fit --config tcmbn_defi --trainer.max_epochs 20
  - lightning fit --config events --data.path orders.csv --data.entity customer --data.time date --data.labels item
  - lightning fit --ckpt_path runs/RUN/last.ckpt
  - lightning update --ckpt_path runs/RUN/final.ckpt --data.path orders.csv
  - lightning test --ckpt_path runs/RUN/best.ckpt
  - lightning predict --ckpt_path runs/RUN/best.ckpt --output next.csv --top_k 5
  - lightning graph --ckpt_path runs/RUN/best.ckpt --positions '[1, 101]' --output graphs
  - lightning sweep --config sweeps/lambda_components
  - lightning fit --config tensor --data.path readings.csv --data.modes '[site, sensor]'
  - lightning predict --ckpt_path runs/RUN/best.ckpt --horizon 24h --output tomorrow.csv
  - lightning predict --ckpt_path runs/RUN/best.ckpt --data.path queries.csv --output answers.csv
