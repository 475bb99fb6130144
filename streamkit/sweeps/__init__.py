"""Many fits side by side, and W&B's sweep files."""
