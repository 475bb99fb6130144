"""From examples to batches of sparse tensors."""
