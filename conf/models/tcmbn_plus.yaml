# TCMBNPlus in place of an earlier config's model: lightning fit --config tcmbn_defi --config models/tcmbn_plus
trainer:
  max_epochs: 40

model:
  class_path: tcmbn_lightning.TCMBNPlus
  # The settings that it would otherwise inherit from TCMBN's.
  init_args:
    components: null
    dropout: 0.3
    knowledge_weight: 0.0
    learning_rate: 0.005
    patience: null

data:
  init_args:
    batch_size: null  # sized from the data
    shared_clock: null  # where the times are dates
    attributes: true
