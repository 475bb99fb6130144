# TCMBN on the paper's synthetic set HM (Hawkes times), with the settings of the paper's appendix.
# Reads --data.path, or else $TCMBN_DATA/pm_hm, or else generates a set.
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
    knowledge_weight: 0.001
    learning_rate: 0.0002
    patience: 20

data:
  class_path: tcmbn_lightning.SyntheticData
  init_args:
    batch_size: 8
    process: hawkes
    replicate: 1  # the paper has five
    q: 1
