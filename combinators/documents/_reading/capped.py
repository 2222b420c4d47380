"""Running the unpacker, under a cap on memory and time.

A file is also refused if its text or cells pass the size limit. Each cell counts for at least 10
bytes, and so does each empty one between A1 and a sheet's last row and column.
"""

import json
import os
import signal
import subprocess
import sys
from typing import Any

from agent_turn import InputError
from combinators.documents._reading import files, unpacker

MAX_SECONDS = 120

_OUT_OF_ROOM = (unpacker.TOO_BIG, -signal.SIGABRT)
"""Rust and PDFium abort when they get no memory."""


def unpack(name: str, data: bytes, format: str, sheet: str = "") -> list[Any]:
    # Without -P, the program would import our json.py and csv.py, which lie beside it.
    command = [sys.executable, "-P", unpacker.__file__, format, str(files.room(0)), sheet]
    # Thread pools and Arrow's own allocator reserve much memory that they never use.
    frugal = {"OPENBLAS_NUM_THREADS": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"}
    environment = {**os.environ, **frugal, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    try:
        ended = subprocess.run(
            command, input=data, capture_output=True, timeout=MAX_SECONDS, env=environment
        )
    except subprocess.TimeoutExpired:
        raise InputError(f"{name} takes over {MAX_SECONDS} seconds to unpack. Give less.") from None
    if ended.returncode in _OUT_OF_ROOM:
        hint = ", or delete stray cells far from the table" * (format == "excel")
        raise InputError(
            f"{name} unpacks to more than the limit of {files.MAX_MEGABYTES} MB. Give less{hint}."
        )
    if ended.returncode:
        cause = ended.stderr.decode(errors="replace").strip().rpartition("\n")[2].rstrip(".")
        if cause.startswith("is "):  # Our own words, as in "is encrypted", and not a library's.
            raise InputError(f"{name} {cause}.")
        kind = "PDF" if format == "pdf" else format.title()
        raise InputError(f"{name} cannot be read as {kind}: {cause or 'it is damaged'}.")
    return [json.loads(line) for line in ended.stdout.splitlines()]
