"""A container that would unpack past the limit is refused before it is in memory."""

import gzip
import io
import struct
import tracemalloc
import zipfile

import pytest

from agent_turn import InputError
from combinators.documents._reading import files
from combinators.documents._reading.files import check_zip, gunzip


def zipped(*members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        for number, member in enumerate(members):
            archive.writestr(str(number), member)
    return file.getvalue()


def understated(size):
    return zipped(bytes(size)).replace(struct.pack("<I", size), struct.pack("<I", 10))


@pytest.mark.parametrize(
    ("check", "make"),
    [
        (gunzip, lambda: gzip.compress(bytes(10**6)) * 10_000),
        (check_zip, lambda: zipped(*[bytes(4 * 10**6)] * 3)),
        (check_zip, lambda: understated(11 * 10**6)),
    ],
)
def test_too_much_is_refused_in_little_memory(monkeypatch, check, make):
    monkeypatch.setattr(files, "MAX_MEGABYTES", 10)
    data = make()
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="big unpacks to more than the limit of 10 MB"):
            check("big", data)
        assert tracemalloc.get_traced_memory()[1] < 6 * 10**6
    finally:
        tracemalloc.stop()


def test_what_fits_is_let_through():
    assert gunzip("a", gzip.compress(b"Fog ") + gzip.compress(b"lifts.")) == b"Fog lifts."
    assert check_zip("a", zipped(b"Fog", b"", b"lifts")) == 8


@pytest.mark.parametrize(
    ("check", "data"),
    [
        (gunzip, gzip.compress(b"Fog lifts.", mtime=0)[:-6]),
        (check_zip, zipped(b"Fog")[:-30]),
        (check_zip, zipped(b"Fog", method=zipfile.ZIP_BZIP2)),
    ],
    ids=["cut gzip", "cut zip", "bzip2"],
)
def test_damage_is_named(check, data):
    with pytest.raises(InputError, match="a is damaged"):
        check("a", data)
