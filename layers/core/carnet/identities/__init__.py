"""The types of identity. Each has one file that says all that Carnet knows about it."""
