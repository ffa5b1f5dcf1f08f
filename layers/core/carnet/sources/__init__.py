"""The types of source. Each has one file that says all that Carnet knows about that platform."""
