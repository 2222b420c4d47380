"""Schemas reshaped for what a provider accepts, and answers restored to the user's type."""
