"""Lightning's view of the data: thin shells over a source, its events and their loaders."""
