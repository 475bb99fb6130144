"""What event models and tensor models both need: tables, times, run folders, checkpoints and the command line."""
