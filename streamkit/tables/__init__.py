"""Users' tables: finding their files, reading their cells, times and numbers, and writing results."""
