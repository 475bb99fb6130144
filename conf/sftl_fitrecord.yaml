# SFTL on FitRecord (500 × 20 × 50), at rank 5.
# Reads --data.path, or else $TCMBN_DATA/tensors/fitRecord_50k.npy. What is not set here is tuned on training entries.
seed_everything: 0

trainer:
  accelerator: cpu
  max_epochs: 1

model:
  class_path: sftl_lightning.SFTL
  init_args:
    own_part: false  # the slides' model
    bounds: [-.inf, .inf]  # the values are standardised, so 0 is no floor
    form: cp
    rank: 5

data:
  class_path: sftl_lightning.TensorData
  init_args:
    name: fitrecord
    fold: 0
