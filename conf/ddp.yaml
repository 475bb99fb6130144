# One process on each GPU: lightning fit --config tcmbn_defi --config ddp
# On the CPU, add --trainer.devices N. A batch is shared among the processes, so the result is that of one.
trainer:
  strategy: ddp
  devices: auto
