"""The lines of a file of any size, in bounded memory."""

import io
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from agent_turn._background import load
from agent_turn.tools._patterns import Deadline
from agent_turn.tools._toolbox import ToolError

SAMPLE_BYTES = 2**20
LONGEST_LINE = 2**20

# Opening a pipe would wait for a writer, and a link could have been put there since the check.
_FLAGS = getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_NOFOLLOW", 0)


class NotText(ToolError):
    pass


def read_lines(path: Path, legacy_encoding: str, deadline: Deadline) -> Iterator[str]:
    """Each line without its end, or its first LONGEST_LINE characters."""
    if not stat.S_ISREG(path.lstat().st_mode):
        raise NotText(f"{path.name} is not a regular file.")
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | _FLAGS)) as file:
        # Judging by how text looks changes letters in silence: it took UTF-8 with an arrow for
        # cp1252. So the library gets few candidates and one byte to look at. It still decodes all.
        found = (
            load("charset_normalizer")
            .from_bytes(
                _sample(file.read(SAMPLE_BYTES)),
                cp_isolation=["utf_8", "utf_16", "utf_32", legacy_encoding],
                threshold=float("inf"),
                steps=1,
                chunk_size=1,
                preemptive_behaviour=False,
            )
            .best()
        )
        if found is None or "\0" in str(found):
            raise NotText(f"{path.name} is a binary file, or its encoding is not known.")
        file.seek(0)
        with io.TextIOWrapper(file, found.encoding, errors="replace") as text:
            starts_line = True
            while piece := text.readline(LONGEST_LINE + 1):
                deadline.check()
                if starts_line:
                    yield piece[:LONGEST_LINE].removeprefix("\ufeff").removesuffix("\n")
                starts_line = piece.endswith("\n")


def _sample(data: bytes) -> bytes:
    """The start of a longer file must not end inside a character, so it ends at a blank."""
    if len(data) < SAMPLE_BYTES:
        return data
    return data[: next((end for end in range(len(data), 0, -4) if data[end - 1] <= 0x20), None)]
