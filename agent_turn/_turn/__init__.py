"""One turn: its settings, its prompt and its loop."""
