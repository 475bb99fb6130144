"""A stream's state in the user's names and units: its entries, objects, scales and limits."""
