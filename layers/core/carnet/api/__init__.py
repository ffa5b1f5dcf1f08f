"""The HTTP API: its routes and schemas, and the way from an API Gateway event to an audited reply."""
