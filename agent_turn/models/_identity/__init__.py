"""What tells one model from another, for the cache's keys."""
