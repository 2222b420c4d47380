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
    Credentials are files with well-known names such as .env, .git, id_rsa and *.pem, in any letter
    case, their backups, and any file with a PEM private key in its first 4 KiB. Other dot files,
    such as .github, are shown.

    No path leads out of the folder or to a hidden file, whether by "..", as an absolute path, or
    through a symbolic link or a junction. This is not a sandbox: a hard link is an ordinary file,
    and another process could swap a folder for a link during a call.

    A glob with a slash matches the path, and any other matches the name at any depth. `**` and
    `{a,b}` work, and letter case does not matter in `hide` and `show`.

    Args:
        path: The folder, which must exist.
        hide: Globs for what to hide besides credentials and what git ignores. It wins over `show`.
        show: Globs for what to show although it looks like a credential, or git ignores it. For a
            file in a hidden folder, show the folder too.
        gitignore: Whether to hide what git's rules ignore, even if it is tracked. The rules are
            each .gitignore from the top of the repository down, .git/info/exclude and your global
            excludes. Outside a repository, only the .gitignore files within `path` count. A rule
            that ignores `path` itself is set aside.
        encoding: The encoding of every file, such as "cp1252". By default each file is UTF-8,
            UTF-16 or UTF-32, and no other is guessed. A byte that does not fit reads as U+FFFD,
            and the model is told so.
    """

    path: str | os.PathLike[str]
    _: KW_ONLY
    hide: Sequence[str] = ()
    show: Sequence[str] = ()
    gitignore: bool = True
    encoding: str | None = None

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
