# Global rates in place of an earlier config's model: lightning fit --config tcmbn_defi --config models/global_frequency
trainer:
  max_epochs: 1

model:
  class_path: tcmbn_lightning.GlobalFrequencyModel

data:
  init_args:
    batch_size: 256
