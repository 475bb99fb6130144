# Your own table of who, when and what:
#   lightning fit --config events --data.path F --data.entity COL --data.time COL --data.labels '[COL, ...]'
seed_everything: 0

trainer:
  max_epochs: 100

model:
  class_path: tcmbn_lightning.TCMBN

data:
  class_path: tcmbn_lightning.EventsData
  init_args:
    window: 256
