"""What a run reports: scores, the online error, anomalies, and pictures."""
