# TCMBN on Aave transactions, with the settings of the paper's appendix.
# Reads --data.path, or else $TCMBN_DATA/defi, or else simulates.
seed_everything: 0

trainer:
  max_epochs: 100

model:
  class_path: tcmbn_lightning.TCMBN
  init_args:
    d_model: 32
    d_inner: 16
    layers: 1
    heads: 1
    d_k: 16
    d_v: 16
    dropout: 0.1
    components: 64
    knowledge_weight: 0.001
    learning_rate: 0.006
    patience: 20

data:
  class_path: tcmbn_lightning.DefiData
  init_args:
    batch_size: 8
    q: 1  # an event is one action on one coin
    shared_clock: false  # the paper takes each sequence by itself
    attributes: false  # and reads only times and labels
