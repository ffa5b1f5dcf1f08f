"""Errors, limits, names and other small pieces that every feature uses. No I/O, and no clock."""
