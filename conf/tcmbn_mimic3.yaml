# TCMBN on MIMIC-III's or MIMIC-IV's admissions, with the settings of the paper's appendix.
# Reads --data.path, or else $TCMBN_DATA/mimic3, or else simulates.
seed_everything: 0

trainer:
  max_epochs: 100

model:
  class_path: tcmbn_lightning.TCMBN
  init_args:
    d_model: 64
    d_inner: 32
    layers: 1
    heads: 1
    d_k: 32
    d_v: 32
    dropout: 0.1
    components: 64
    knowledge_weight: 0.0
    learning_rate: 0.0015
    patience: 20

data:
  class_path: tcmbn_lightning.MimicData
  init_args:
    batch_size: 16
    attributes: false  # the paper reads only times and labels
