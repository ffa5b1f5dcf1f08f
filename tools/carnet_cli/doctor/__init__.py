"""The checks behind `carnet doctor`: one module for each step between a workload and its cloud."""
