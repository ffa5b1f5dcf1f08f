"""A bridge pushes a private cluster's keys to the broker, and reports stops. It listens on no port."""
