"""Trees, and how they are scheduled and evaluated. Nothing here knows of field rules."""
