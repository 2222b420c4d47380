"""The address of a step, which is the same at every role."""

from typing import TypeAlias

Path: TypeAlias = tuple[int, ...]
"""A step's number within each piece of the protocol that holds it, outermost first."""


def dotted(path: Path) -> str:
    """`path` as the journal and error messages write it, such as "3.1.2"."""
    return ".".join(map(str, path))
