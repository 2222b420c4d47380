"""What a model can call before it answers."""
