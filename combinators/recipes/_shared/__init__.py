"""What more than one recipe uses."""
