"""The schemas of the HTTP API, shared by the functions and their clients."""
