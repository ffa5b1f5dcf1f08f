"""Benchmarks. `make bench` runs them; docs/reference/performance.md has the method."""
