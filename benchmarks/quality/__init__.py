"""How good are the recipes on a given model? See docs/quality.md."""
