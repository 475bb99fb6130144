# TCMBN on Dunnhumby's shopping baskets, with the settings of the paper's appendix.
# Reads --data.path, or else $TCMBN_DATA/dunnhumby, or else the one-year edition that is installed.
seed_everything: 0

trainer:
  max_epochs: 100

model:
  class_path: tcmbn_lightning.TCMBN
  init_args:
    d_model: 32
    d_inner: 16
    layers: 1
    heads: 6
    d_k: 16
    d_v: 16
    dropout: 0.1
    components: 64
    knowledge_weight: 0.0
    learning_rate: 0.01
    patience: 20

data:
  class_path: tcmbn_lightning.DunnhumbyData
  init_args:
    batch_size: 8
    shared_clock: false  # the paper takes each sequence by itself
    attributes: false  # and reads only times and labels
