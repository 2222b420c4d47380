"""Which files a model may see."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TypeAlias

from agent_turn._errors import UsageError

SkillsOption: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
"""Folders, each a skill or a folder of skills."""


@dataclass(frozen=True)
class Folder:
    """A turn's `cwd`, with your own rules for which of its files the model may see.

    A plain path as `cwd` means `Folder(path)`, which hides credentials and what git ignores.
    """

    path: str | os.PathLike[str]
    """The folder, which must exist. The file tools follow no path out of it."""
    _: KW_ONLY
    hide: Sequence[str] = ()
    """Globs, in any letter case, for what to hide besides credentials and what git ignores."""
    show: Sequence[str] = ()
    """Globs for what to show although it looks like a credential, or git ignores it."""
    gitignore: bool = True
    """Whether to hide what git ignores."""
    encoding: str | None = None
    """The encoding of every file, such as "cp1252". By default UTF-8, UTF-16 or UTF-32."""

    def __post_init__(self) -> None:
        if not isinstance(self.path, str | os.PathLike) or not os.fspath(self.path):
            raise UsageError(f"Expected the path of a folder, not {self.path!r}.")
        root = os.path.realpath(os.path.expanduser(self.path))
        if not os.path.isdir(root):
            raise UsageError(f"{self.path} is not a folder.")
        for option in ("hide", "show"):
            if isinstance(globs := getattr(self, option), str):
                raise UsageError(f"{option} must be a list of globs, as in [{globs!r}].")
            object.__setattr__(self, option, tuple(globs))
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise UsageError(f"There is no encoding {self.encoding!r}.") from None
        object.__setattr__(self, "path", root)  # A later chdir must not move it.
