"""How credentials reach a workload. `subscriber` listens to the cache, and each kind of output has a file."""
