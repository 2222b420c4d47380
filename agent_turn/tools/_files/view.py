"""Finding files in a folder, without leaving it or showing what is hidden."""

import os
from collections.abc import Iterator
from pathlib import Path

from agent_turn.tools._files.folder import Folder
from agent_turn.tools._files.hidden import Hidden, is_link
from agent_turn.tools._files.patterns import Deadline
from agent_turn.tools._files.text import read_lines
from agent_turn.tools._toolbox import ToolError


class Missing(ToolError):
    """There is nothing at a path that the model may see."""


class View:
    """A folder as one tool call sees it. Every path that goes in or out is relative to it."""

    def __init__(self, folder: Folder) -> None:
        self._folder, self._root = folder, Path(folder.path)
        self._deadline = Deadline()
        self._hidden = Hidden(folder)
        self.gaps: list[str] = []
        """A line for each file or folder that a search could not read."""

    def locate(self, name: str | Path) -> Path:
        """Where `name` really is. Both that and the name itself must be open to the model."""
        named = Path(os.path.normpath(self._root / name))
        real = Path(os.path.realpath(named))
        # At a loop of links realpath gives up, and can leave later links unresolved.
        if not real.is_relative_to(self._root) or any(map(os.path.islink, (real, *real.parents))):
            raise ToolError(f"{name} is outside the working folder.")
        inside = {p.relative_to(self._root) for p in (named, real) if p.is_relative_to(self._root)}
        steps = [(parent, True) for path in inside for parent in path.parents]
        steps += [(path, os.path.isdir(real)) for path in inside]
        if any(self._excludes(*step) for step in steps):
            raise ToolError(f"{name} is hidden or ignored.")
        if not os.path.exists(real):
            raise Missing(f"{name} does not exist.")
        return real.relative_to(self._root)

    def is_folder(self, path: Path) -> bool:
        return (self._root / path).is_dir()

    def lines(self, path: Path) -> Iterator[str]:
        real = self._root / self.locate(path) if self._is_link(path) else self._root / path
        return read_lines(real, self._folder.encoding, self._deadline)

    def entries(self, folder: Path) -> Iterator[tuple[Path, bool]]:
        """What a located folder shows, in order of name, and whether each is a folder."""
        for name in sorted(os.listdir(self._root / folder)):
            self._deadline.check()
            path, absolute = folder / name, self._root / folder / name
            if is_link(absolute):
                try:
                    self.locate(path)
                except ToolError:
                    continue
            is_folder, is_file = os.path.isdir(absolute), os.path.isfile(absolute)
            if (is_folder or is_file) and not self._excludes(path, is_folder):
                yield path, is_folder

    def walk(self, folder: Path) -> Iterator[tuple[Path, bool]]:
        """The entries at every depth. Links to folders are not followed, since they can loop."""
        pending = list(self.entries(folder))[::-1]
        while pending:
            path, is_folder = pending.pop()
            yield path, is_folder
            if is_folder and not self._is_link(path):
                try:
                    pending += list(self.entries(path))[::-1]
                except OSError as error:
                    self.unread(path, error)

    def unread(self, path: Path, error: OSError) -> None:
        self.gaps.append(f"[{path.as_posix()} was not searched: {error.strerror}.]")

    def _is_link(self, path: Path) -> bool:
        return is_link(self._root / path)

    def _excludes(self, path: Path, is_folder: bool) -> bool:
        self._deadline.check()
        return bool(path.name and self._hidden.why(self._root / path, is_folder))
