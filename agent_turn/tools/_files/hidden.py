"""What of a folder never reaches a model, whether through a tool, the command or an index."""

import os
from pathlib import Path

from agent_turn.tools._files.credentials import is_credential
from agent_turn.tools._files.folder import Folder
from agent_turn.tools._files.gitignore import GitIgnores
from agent_turn.tools._files.patterns import Globs

IGNORED = "ignored by git"


class Hidden:
    """A folder's rules. Make one for each walk, since it reads each .gitignore only once."""

    def __init__(self, folder: Folder) -> None:
        self._root = Path(folder.path)
        self._hide = Globs(folder.hide, ignore_case=True)
        self._show = Globs(folder.show, ignore_case=True)
        self._git = GitIgnores(self._root) if folder.gitignore else None

    def why(self, path: Path, is_folder: bool) -> str | None:
        """Why an absolute path is hidden, if it is. Ask about the folders that lead to it first."""
        inside = path.relative_to(self._root)
        if self._hide.match(inside, is_folder):
            return "hidden"
        if self._show.match(inside, is_folder):
            return None
        if is_credential(path):
            return "may hold credentials"
        return IGNORED if self._git and self._git.ignores(path, is_folder) else None


def is_link(path: Path) -> bool:
    """Whether an absolute path leads elsewhere, as a symbolic link or a Windows junction does."""
    return Path(os.path.realpath(path)) != path if os.path.isdir(path) else path.is_symlink()
