"""Compiled CPU loops for the costly parts of a step. Each has a plain torch twin that it is tested against."""
