"""sort and top_k: items in order, from a judge that sees a few at a time."""
