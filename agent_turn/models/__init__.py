"""Models. The public names are exported from `agent_turn`."""
