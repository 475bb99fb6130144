# RNN-CMBN in place of an earlier config's model: lightning fit --config tcmbn_defi --config models/rnn_cmbn
trainer:
  max_epochs: 100

model:
  class_path: tcmbn_lightning.RNNCMBN
  # It inherits λ and the batch size.
  init_args:
    width: 64
    components: 64
    learning_rate: 0.001
    patience: 20
