"""A model that runs in this process, on mistralrs."""
