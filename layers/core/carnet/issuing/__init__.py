"""From an authenticated request to a JWT, a certificate or a cloud's credential."""
