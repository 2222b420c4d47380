"""A program that prints the cells of a workbook or Parquet file, or a PDF's pages, as JSON Lines.

A few bytes of each can stand for gigabytes, and the libraries end the whole process when
memory runs out. So they run here, apart from the caller. This file imports nothing of the project.

A list is a row or a page, and an object begins a sheet. The first row of Parquet names its columns.
"""

import datetime
import io
import json
import math
import re
import runpy
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

TOO_BIG = 3
"""The exit status for a file past the limit."""

_CELL = 10
"""The bytes that each cell counts for at least, so that empty ones are not free."""

_UNCALCULATED = re.compile(
    rb'<c r="(\w+)"(?![^<>]*t="str")[^<>]*><f\b[^<>]*>(?:[^<]*</f>)?(?:<v ?/>|<v></v>)?</c>'
)


def workbook(data: bytes, room: int, wanted: str) -> Iterator[object]:
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    _require_results(data)
    book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    cells = 0
    for about in book.sheets_metadata:
        is_hidden = about.visible != SheetVisibleEnum.Visible
        yield {"name": about.name, "hidden": is_hidden}
        is_wanted = about.name == wanted if wanted else not is_hidden
        if not is_wanted or about.typ != SheetTypeEnum.WorkSheet:
            continue
        sheet = book.get_sheet_by_name(about.name)
        cells += (sheet.total_height + 1) * (sheet.total_width + 1)
        _require(cells * _CELL, room)
        rows: list[list[Any]] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
        is_ods = b"opendocument" in data[:100]  # The library knows no merged cells there.
        for (top, left), (bottom, _) in [] if is_ods else sheet.merged_cell_ranges:
            for row in rows[top + 1 : bottom + 1]:  # Such a cell holds for each row that it spans.
                row[left : left + 1] = rows[top][left : left + 1]
        for row in rows:
            yield [_shown(cell).strip() for cell in row]


def _require_results(data: bytes) -> None:
    """A program may write formulas without their results. The library gives those as blanks."""
    if not data.startswith(b"PK"):
        return
    archive = zipfile.ZipFile(io.BytesIO(data))
    for part in archive.namelist():
        if part.startswith("xl/worksheets/") and (cell := _UNCALCULATED.search(archive.read(part))):
            raise ValueError(
                f"the formula in {cell[1].decode()} has no saved result. Open the file in a "
                "spreadsheet program, and save it"
            )


def parquet(data: bytes, room: int) -> Iterator[object]:
    import pyarrow.parquet  # type: ignore[import-untyped]

    file = pyarrow.parquet.ParquetFile(io.BytesIO(data))
    groups = [file.metadata.row_group(n) for n in range(file.num_row_groups)]
    chunks = [group.column(n) for group in groups for n in range(group.num_columns)]
    _require(sum(max(one.total_uncompressed_size, one.num_values * _CELL) for one in chunks), room)
    yield file.schema_arrow.names
    for batch in file.iter_batches(1024, use_threads=False):
        _require(batch.nbytes, room)
        for row in zip(*(column.to_pylist() for column in batch.columns), strict=True):
            yield _plain(row)


def pdf(data: bytes) -> Iterator[object]:
    """`pdf_text` is run by its path, since importing its package takes longer than most PDFs."""
    yield from runpy.run_path(str(Path(__file__).with_name("pdf_text.py")))["read_pages"](data)


def _shown(cell: Any) -> str:
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, float):  # A spreadsheet shows 15 digits, so 0.1 + 0.2 is 0.3.
        return f"{cell:.0f}" if cell.is_integer() and abs(cell) < 2**53 else f"{cell:.15g}"
    return str(getattr(cell, "value", cell))  # An error, such as #DIV/0!, has a value.


def _plain(value: object) -> object:
    match value:
        case dict():
            return {key: _plain(one) for key, one in value.items()}
        case list() | tuple():
            return [_plain(one) for one in value]
        case float() if math.isnan(value):
            return None
        case None | int() | float() | str():
            return value
        case bytes():
            return value.decode(errors="backslashreplace")
    return value.isoformat() if isinstance(value, datetime.date) else str(value)


def _require(size: int, room: int) -> None:
    if size > room:
        raise MemoryError


def main(format: str, room: int, sheet: str) -> None:
    if sys.platform == "linux":
        import resource

        for limit, most in (resource.RLIMIT_CORE, 0), (resource.RLIMIT_DATA, 10**9):
            now, ceiling = resource.getrlimit(limit)
            resource.setrlimit(limit, (most if now < 0 else min(now, most), ceiling))
    data, size = sys.stdin.buffer.read(), 0
    entries = {
        "excel": workbook(data, room, sheet),
        "parquet": parquet(data, room),
        "pdf": pdf(data),
    }
    try:
        for entry in entries[format]:
            line = json.dumps(entry, ensure_ascii=False).encode()
            _require(size := size + len(line), room)
            sys.stdout.buffer.write(line + b"\n")
    except MemoryError:
        sys.exit(TOO_BIG)
    except Exception as error:
        is_too_big = "limit exceeded" in str(error)  # The workbook library has its own limit.
        sys.exit(TOO_BIG if is_too_big else " ".join(str(error).split()))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3])
