"""themes: items sorted into named themes, with exact counts."""
