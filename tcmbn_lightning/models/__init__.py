"""LightningModules: each is an encoder and a head on `EventModel`."""
