"""A run and what surrounds it: its scope, limits, progress, spans and plan."""
