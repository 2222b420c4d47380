"""What wraps a model, so that the turn loop knows nothing of retries, limits or the cache."""
