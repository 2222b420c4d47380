"""Several models that stand in for each other."""
