"""Why a request was allowed or refused, and what would fix it."""
