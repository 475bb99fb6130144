"""What a tensor's `report.html` says."""
