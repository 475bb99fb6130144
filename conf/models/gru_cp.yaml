# GRU-CP in place of an earlier config's model: lightning fit --config tcmbn_defi --config models/gru_cp
trainer:
  max_epochs: 200

model:
  class_path: tcmbn_lightning.GRUCP
  # The settings that it would otherwise inherit.
  init_args:
    width: 64
    learning_rate: 0.003
    patience: 20

data:
  init_args:
    batch_size: 64
