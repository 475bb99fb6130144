"""From tables, frames and published files to entries in time order."""
