"""search: the passages that best answer a query."""
