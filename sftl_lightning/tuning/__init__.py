"""Choosing what the user left open, by re-reading a bounded part of the stream."""
