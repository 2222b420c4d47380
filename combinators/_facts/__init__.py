"""Facts: what they are, whether a text carries one, and their way through a fold."""
