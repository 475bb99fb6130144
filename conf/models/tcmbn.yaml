# The paper's model on your own table: lightning fit --config events --config models/tcmbn --data.path F
trainer:
  max_epochs: 100

model:
  class_path: tcmbn_lightning.TCMBN
  # The settings that it would otherwise inherit from TCMBNPlus's.
  init_args:
    components: 64
    dropout: 0.1
    knowledge_weight: 0.0
    learning_rate: 0.006
    patience: 20

data:
  init_args:
    batch_size: 8
