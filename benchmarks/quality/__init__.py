"""How good are the recipes on a given model? See docs/quality.md.

A task is a module with `async def score(setting) -> list[Score]`, listed in runner.py.
"""
