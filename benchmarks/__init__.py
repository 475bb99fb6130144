"""Timings and full-length training runs, kept out of the tests."""
