"""Allocations: the running instances that Carnet has seen, or has been told about."""
