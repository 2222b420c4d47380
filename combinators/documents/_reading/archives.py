"""Zip and gzip containers, which a few kilobytes can make unpack to gigabytes."""

import gzip
import io
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from agent_turn import InputError
from combinators.documents._reading import files

GZIP, ZIP = b"\x1f\x8b", b"PK\x03\x04"
"""How such files start."""

_BLOCK = 2**20


def gunzip(name: str, data: bytes) -> bytes:
    """What a gzip file holds. It is measured first, so that too much is never in memory."""
    with _explained(name):
        _require_room(name, [gzip.GzipFile(fileobj=io.BytesIO(data))])
        return gzip.GzipFile(fileobj=io.BytesIO(data)).read()


def check_zip(name: str, data: bytes) -> int:
    """The unpacked size of a zip file. Call this before a library opens a Word or Excel file."""
    with _explained(name), zipfile.ZipFile(io.BytesIO(data)) as archive:
        return _require_room(name, _members(archive))


def _members(archive: zipfile.ZipFile) -> Iterator[io.BufferedIOBase]:
    for member in archive.infolist():
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            # Python unpacks the other methods with no bound, and no Office file uses them.
            raise zipfile.BadZipFile("it is packed by an unusual method")
        member.file_size = 2**62  # The stated size may be false, and some libraries read past it.
        with archive.open(member) as stream:
            assert isinstance(stream, zipfile.ZipExtFile)
            yield stream


def _require_room(name: str, streams: Iterable[io.BufferedIOBase]) -> int:
    size = 0
    for stream in streams:
        while block := stream.read(_BLOCK):
            size += len(block)
            if files.room(size) < 0:
                raise InputError(
                    f"{name} unpacks to more than the limit of {files.MAX_MEGABYTES} MB. Give less."
                )
    return size


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, EOFError, RuntimeError, ValueError, zlib.error, zipfile.BadZipFile) as error:
        raise InputError(f"{name} is damaged: {error}.") from error
