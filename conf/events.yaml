# Your own table of who, when and what:
#   lightning fit --config events --data.path F --data.entity COL --data.time COL --data.labels '[COL, ...]'
seed_everything: 0

trainer:
  max_epochs: 40

model:
  class_path: tcmbn_lightning.TCMBNPlus

data:
  class_path: tcmbn_lightning.EventsData
  init_args:
    batch_size: null  # sized from the data
    window: 256
