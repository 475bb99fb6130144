# TCMBN on Synthea's patient records, with the settings of the paper's appendix.
# Reads --data.path, or else $TCMBN_DATA/synthea, or else simulates.
seed_everything: 0

trainer:
  max_epochs: 100

model:
  class_path: tcmbn_lightning.TCMBN
  init_args:
    d_model: 64
    d_inner: 32
    layers: 1
    heads: 4
    d_k: 32
    d_v: 32
    dropout: 0.1
    components: 64
    knowledge_weight: 0.0
    learning_rate: 0.002
    patience: 20

data:
  class_path: tcmbn_lightning.SyntheaData
  init_args:
    batch_size: 8
    shared_clock: false  # the paper takes each sequence by itself
    attributes: false  # and reads only times and labels
