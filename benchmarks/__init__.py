"""Measurements of streamguard. `python -m benchmarks` runs them all; see `harness`."""
