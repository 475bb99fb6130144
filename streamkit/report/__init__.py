"""A run's `report.html`: one page that holds all that it shows, and opens offline."""
