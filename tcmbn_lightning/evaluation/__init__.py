"""Scores, beside the baselines', and the callbacks that log them."""
