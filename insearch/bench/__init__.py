"""Benchmarks of the kernels beside their peers: `python -m insearch.bench`."""
