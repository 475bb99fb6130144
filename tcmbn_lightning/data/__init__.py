"""From files to batches: each source becomes the plain events table, and that becomes ragged arrays."""
