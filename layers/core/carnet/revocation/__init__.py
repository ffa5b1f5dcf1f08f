"""Taking access away: stops, blocks, and what stays valid after them."""
