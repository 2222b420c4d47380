"""Pydantic models as combiners, extractors and expanders."""
