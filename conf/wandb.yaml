# Sends a run's settings, scores and label graphs to W&B: lightning fit --config tcmbn_defi --config wandb
trainer:
  log_every_n_steps: 1
  logger:
    class_path: streamkit.tracking.Wandb
