# Draws label graphs during and after a fit: lightning fit --config tcmbn_defi --config graphs
trainer:
  callbacks+:
    - class_path: tcmbn_lightning.LabelGraphs
      init_args:
        every_n_epochs: 10
