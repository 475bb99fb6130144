# Transformer-LG in place of an earlier config's model: lightning fit --config tcmbn_defi --config models/transformer_lg
trainer:
  max_epochs: 100

model:
  class_path: tcmbn_lightning.TransformerLG
  # It inherits the encoder's sizes, λ and the batch size, as in the paper.
  init_args:
    learning_rate: 0.001
    patience: 20
