"""What an event model's `report.html` says."""
