"""One run from start to end, and what it asks of a model, its data and their task."""
