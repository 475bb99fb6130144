# SFTL on your own table, with every setting tuned unless you give it:
#   lightning fit --config tensor --data.path F --data.modes '[COL, ...]' --data.time COL --data.value COL
seed_everything: 0

trainer:
  accelerator: cpu
  max_epochs: 1

model:
  class_path: sftl_lightning.SFTL

data:
  class_path: sftl_lightning.TensorData
