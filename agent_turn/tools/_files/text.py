"""The lines of a file of any size, in bounded memory."""

import io
import json
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from agent_turn.tools._files.patterns import Deadline
from agent_turn.tools._toolbox import ToolError

SAMPLE = 2**16
LONGEST_LINE = 2**20

# Opening a pipe would wait for a writer, and a link could have been put there since the check.
_FLAGS = getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_NOFOLLOW", 0)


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
