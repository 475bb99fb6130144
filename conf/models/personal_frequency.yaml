# Counting in place of an earlier config's model: lightning fit --config tcmbn_defi --config models/personal_frequency
trainer:
  max_epochs: 1

model:
  class_path: tcmbn_lightning.PersonalFrequencyModel

data:
  init_args:
    batch_size: 256
