"""Reading a class's fields: their rules, their types, and what its dump hides."""
