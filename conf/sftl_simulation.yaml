# The simulation on SFTL's slides, which needs no file.
# The data fix only the factors' products. These settings bring out the factors themselves too.
seed_everything: 0

trainer:
  accelerator: cpu
  max_epochs: 1

model:
  class_path: sftl_lightning.SFTL
  init_args:
    own_part: false  # the slides' model
    bounds: [-.inf, .inf]  # any value may be negative
    form: cp
    rank: 1
    kernel: matern52
    lengthscale: 0.1
    variance: 0.5
    offset_variance: 0
    prior_mean: 0
    prior_spread: 0.2
    lead_mode: 1
    noise_rate: 0.01
    noise_memory: 3000
    center: 0
    scale: 1

data:
  class_path: sftl_lightning.TensorData
  init_args:
    name: simulation
