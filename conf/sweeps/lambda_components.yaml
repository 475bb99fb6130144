# λ and the number of components, for TCMBN on Defi.
#   With W&B:  wandb sweep conf/sweeps/lambda_components.yaml, and then the `wandb agent` command that it prints
#   Without:   lightning sweep --config conf/sweeps/lambda_components.yaml
name: lambda-components
project: tcmbn
program: lightning
method: grid
metric:
  name: val/auc
  goal: maximize
parameters:
  model.knowledge_weight:
    values: [0, 0.001, 0.01, 0.1]
  model.components:
    values: [8, 16, 32, 64]
command:
  - ${env}
  - ${program}
  - fit
  - --config=tcmbn_defi
  - --config=wandb
  - --report=false
  - ${args}
