"""Finding files in a folder, without leaving it or showing what is hidden."""

import functools
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from agent_turn.tools._folder import Folder
from agent_turn.tools._patterns import Deadline, Globs, Ignores
from agent_turn.tools._text import NotText, read_lines
from agent_turn.tools._toolbox import ToolError


class View:
    """A folder as one tool call sees it. Every path that goes in or out is relative to it."""

    def __init__(self, folder: Folder) -> None:
        self._folder, self._root = folder, Path(folder.path)
        self._deadline = Deadline()
        self._hidden = Globs(folder.hide, braces=True, ignore_case=True)
        self._rules = functools.cache(self._read_rules)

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
            raise ToolError(f"{name} does not exist.")
        return real.relative_to(self._root)

    def is_folder(self, path: Path) -> bool:
        return (self._root / path).is_dir()

    def lines(self, path: Path) -> Iterator[str]:
        real = self._root / self.locate(path) if self._is_link(path) else self._root / path
        return read_lines(real, self._folder.encoding, self._deadline)

    def entries(self, folder: Path) -> Iterator[tuple[Path, bool]]:
        """What a located folder shows, in order of name, and whether each is a folder."""
        with os.scandir(self._root / folder) as found:
            entries = sorted(found, key=lambda entry: entry.name)
        for entry in entries:
            self._deadline.check()
            path = folder / entry.name
            if entry.is_symlink():
                try:
                    self.locate(path)
                except ToolError:
                    continue
            if (entry.is_dir() or entry.is_file()) and not self._excludes(path, entry.is_dir()):
                yield path, entry.is_dir()

    def walk(self, folder: Path) -> Iterator[tuple[Path, bool]]:
        """The entries at every depth. Links to folders are not followed, since they can loop."""
        pending = list(self.entries(folder))[::-1]
        while pending:
            path, is_folder = pending.pop()
            yield path, is_folder
            if is_folder and not self._is_link(path):
                with suppress(OSError):
                    pending += list(self.entries(path))[::-1]

    def _is_link(self, path: Path) -> bool:
        return (self._root / path).is_symlink()

    def _excludes(self, path: Path, is_folder: bool) -> bool:
        self._deadline.check()
        if path.name and self._hidden.match(path, is_folder):
            return True
        for folder in path.parents if self._folder.gitignore else ():  # The nearest one decides.
            rules = self._rules(folder)
            if (
                rules
                and (verdict := rules.verdict(path.relative_to(folder), is_folder)) is not None
            ):
                return verdict
        return False

    def _read_rules(self, folder: Path) -> Ignores | None:
        file = self._root / folder / ".gitignore"
        with suppress(OSError, NotText):
            if os.path.realpath(file) == str(file):  # As in git, never through a link.
                return Ignores(read_lines(file, self._folder.encoding, self._deadline))
        return None
