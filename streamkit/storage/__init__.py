"""What is kept on disk: whole files, the cache, checkpoints, downloads and pickles."""
