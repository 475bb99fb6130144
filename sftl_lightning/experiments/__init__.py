"""SFTL beside its baselines, on the published sets."""
