"""From a source's rows to events in ragged arrays, their splits, and the examples that a model is asked."""
