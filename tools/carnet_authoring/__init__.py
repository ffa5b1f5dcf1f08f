"""Files that people write, and files written for them. No function imports this."""
