"""The policy: its format, its load-time checks, and the decision that it gives for each request."""
