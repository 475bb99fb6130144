# An earlier config's TCMBN at the rate that its baselines' search chose: lightning fit --config tcmbn_defi --config models/tcmbn_tuned
model:
  class_path: tcmbn_lightning.TCMBN
  init_args:
    learning_rate: 0.003
