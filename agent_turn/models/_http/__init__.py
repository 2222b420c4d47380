"""What the models behind an HTTP API share."""
