# Sends a run's settings, scores and label graphs to W&B: lightning fit --config tcmbn_defi --config wandb
trainer:
  log_every_n_steps: 1
  logger:
    class_path: lightning.pytorch.loggers.WandbLogger
    dict_kwargs:
      # An error on the console may quote a row of the data.
      settings: {console: "off", save_code: false, disable_git: true}
