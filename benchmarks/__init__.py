"""Measurements of sopd beside its peers. Run `python -m benchmarks --help`."""
