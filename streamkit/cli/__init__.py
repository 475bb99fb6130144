"""From a command line and configs to a run."""
