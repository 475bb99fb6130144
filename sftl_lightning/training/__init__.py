"""The LightningModule, and the callbacks that record its pass."""
