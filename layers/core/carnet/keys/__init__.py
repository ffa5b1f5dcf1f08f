"""Carnet's own keys: what is stored about them, when each signs, and what is published."""
