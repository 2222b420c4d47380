"""Regular expressions, globs and the lines of a file of any size, in bounded time and memory."""

import io
import json
import math
import os
import re
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

from agent_turn._threads import abandoned, load
from agent_turn.tools._toolbox import ToolError

CALL_SECONDS = 20.0
MATCH_SECONDS = 1.0
MOST_REPEATS = 200_000
MOST_ALTERNATIVES = 100

SAMPLE = 2**16
LONGEST_LINE = 2**20

# Opening a pipe would wait for a writer, and a link could have been put there since the check.
_FLAGS = getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_NOFOLLOW", 0)


class Deadline:
    """The time that one call of a file tool has."""

    def __init__(self) -> None:
        self._end = time.monotonic() + CALL_SECONDS
        self._abandoned = abandoned.get(None)

    def check(self) -> None:
        if time.monotonic() >= self._end or (self._abandoned and self._abandoned.is_set()):
            raise ToolError(f"Timed out after {CALL_SECONDS:g} s. Name a narrower path.")


class Pattern:
    """On `regex`, because `re` can neither time out nor let another thread run."""

    def __init__(self, source: str, *, ignore_case: bool = False) -> None:
        # Compiling writes out each counted repeat, so nested ones could fill the memory.
        counts = re.findall(r"\\.|\{(\d+)[,}]", "".join(source.split()))
        if math.prod(int(count) or 1 for count in counts if count) > MOST_REPEATS:
            raise ToolError("The pattern's repeat counts are too large. Use + or *.")
        self.is_ascii = source.isascii()
        regex = load("regex")
        try:
            self._compiled = regex.compile(source, regex.IGNORECASE if ignore_case else 0)
        except regex.error as error:
            raise ToolError(f"The pattern is not valid: {error}.") from None

    def search(self, text: str) -> Any:
        # Giving up the GIL for each line is slow beside a busy thread, so only long matches do.
        with suppress(TimeoutError):
            return self._compiled.search(text, concurrent=False, timeout=0.01)
        try:
            return self._compiled.search(text, concurrent=True, timeout=MATCH_SECONDS)
        except TimeoutError:
            raise ToolError("Timed out on a slow pattern. Simplify it.") from None


class Globs:
    """A glob with a slash matches the whole path, and any other the name. `**` and {a,b} work."""

    def __init__(self, globs: Iterable[str], *, ignore_case: bool = False) -> None:
        wcmatch = load("wcmatch.glob")
        flags = wcmatch.GLOBSTAR | wcmatch.DOTGLOB | wcmatch.FORCEUNIX | wcmatch.BRACE
        by_name, by_path = ["(?!)"], ["(?!)"]
        for glob in globs:
            whole = "/" in glob.rstrip("/")
            glob = glob.removeprefix("./").lstrip("/") + ("/*" if glob.endswith("/**") else "")
            sources, _ = wcmatch.translate(glob, flags=flags, limit=MOST_ALTERNATIVES)
            (by_path if whole else by_name).extend(sources)
        self._by_name, self._by_path = (
            Pattern(f"^(?:{'|'.join(sources)})", ignore_case=ignore_case)
            for sources in (by_name, by_path)
        )

    def match(self, path: PurePath, is_folder: bool = False) -> bool:
        end = "/" if is_folder else ""
        found = self._by_name.search(path.name + end) or self._by_path.search(path.as_posix() + end)
        return found is not None


class NotText(ToolError):
    pass


def read_lines(path: Path, encoding: str | None, deadline: Deadline) -> Iterator[str]:
    """Each line without its end, or its first LONGEST_LINE characters. A bad byte is U+FFFD."""
    if not stat.S_ISREG(path.lstat().st_mode):
        raise NotText(f"{path.name} is not a regular file.")
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | _FLAGS)) as file:
        encoding = encoding or json.detect_encoding(file.peek(4))  # UTF-8, 16 or 32.
        with io.TextIOWrapper(file, encoding, errors="replace") as text:
            if "\0" in text.read(SAMPLE):
                raise NotText(f"{path.name} is a binary file.")
            text.seek(0)
            starts_line = True
            while piece := text.readline(LONGEST_LINE + 1):
                deadline.check()
                if starts_line:
                    yield piece[:LONGEST_LINE].removeprefix("\ufeff").removesuffix("\n")
                starts_line = piece.endswith("\n")
