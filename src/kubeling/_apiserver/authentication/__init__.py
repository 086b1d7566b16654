"""Authentication: finds out which user a token belongs to."""
