"""What the bytes of an image or a PDF say of its size, which decides what it costs."""

import functools
import struct
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from agent_turn._errors import UsageError

_JPEG_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}

_one_thread = threading.RLock()  # PDFium crashes if two threads use it, even on different files.


def image_header(data: bytes) -> tuple[str, int, int]:
    """The media type, width and height. Raises ValueError for a format that providers refuse."""
    with suppress(struct.error, IndexError):
        if (found := _header(data)) and found[1] and found[2]:
            return found
    raise ValueError(
        "these are not the bytes of a PNG, JPEG, GIF or WebP image. Convert another format first, "
        "and read a path with Image.of_file()"
    )


def _header(data: bytes) -> tuple[str, int, int] | None:
    if data.startswith(b"\x89PNG\r\n\x1a\n"):
        width, height = struct.unpack_from(">II", data, 16)
        return "image/png", width, height
    if data.startswith((b"GIF87a", b"GIF89a")):
        width, height = struct.unpack_from("<HH", data, 6)
        return "image/gif", width, height
    if data.startswith(b"\xff\xd8\xff"):
        return "image/jpeg", *_jpeg_size(data)
    if data.startswith(b"RIFF") and data[8:15] == b"WEBPVP8":
        return "image/webp", *_webp_size(data)
    return None


def _jpeg_size(data: bytes) -> tuple[int, int]:
    """Segments are skipped whole, since one may hold a thumbnail with a frame of its own."""
    at = 2
    while (marker := data[at + 1]) not in _JPEG_FRAMES or data[at] != 0xFF:
        is_padding = data[at] != 0xFF or marker == 0xFF
        at += 1 if is_padding else 2 + struct.unpack_from(">H", data, at + 2)[0]
    height, width = struct.unpack_from(">HH", data, at + 5)
    return width, height


def _webp_size(data: bytes) -> tuple[int, int]:
    if data[15:16] == b"X":
        width, height = (int.from_bytes(side, "little") for side in (data[24:27], data[27:30]))
        return width + 1, height + 1
    if data[15:16] == b"L":
        (bits,) = struct.unpack_from("<I", data, 21)
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    width, height = struct.unpack_from("<HH", data, 26)
    return width & 0x3FFF, height & 0x3FFF


@functools.lru_cache(maxsize=4)
def pdf_pages(data: bytes) -> int:
    """Raises ValueError unless the PDF opens and has a page."""
    if b"%PDF-" not in data[:1024]:
        raise ValueError("these are not the bytes of a PDF. Read a path with Pdf.of_file()")
    try:
        with opened_pdf(data) as pdf:
            return len(pdf)
    except ValueError as error:
        raise ValueError(f"the PDF {error}") from None


@functools.lru_cache(maxsize=4)
def pdf_text_bytes(data: bytes) -> int:
    """The size of the text on its pages, as far as that can be extracted. This is slow."""
    size = 0
    with opened_pdf(data) as pdf:
        for index in range(len(pdf)):
            with suppress(_pdfium().PdfiumError), closing(pdf[index]) as page:
                size += len(page.get_textpage().get_text_range().encode(errors="replace"))
    return size


@contextmanager
def opened_pdf(data: bytes) -> Iterator[Any]:
    """A pypdfium2 document. A ValueError says what is wrong, in words that follow a file's name."""
    pdfium = _pdfium()
    with _one_thread:
        handle = pdfium.raw.FPDF_LoadMemDocument64(data, len(data), None)
        if not handle:
            locks = (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY)
            if pdfium.raw.FPDF_GetLastError() in locks:
                raise ValueError("is encrypted. Save a copy without the password")
            raise ValueError("is damaged, or is not a PDF")
        with closing(pdfium.PdfDocument(handle)) as pdf:
            if not len(pdf):
                raise ValueError("has no pages")
            try:
                yield pdf
            except pdfium.PdfiumError as error:
                raise ValueError(f"is damaged ({error})") from None


def _pdfium() -> Any:
    try:
        import pypdfium2
    except ImportError:
        raise UsageError(
            "Pdf needs the pdf extra, to check the file and count its pages: "
            "pip install 'agent-turn[pdf]'"
        ) from None
    return pypdfium2
