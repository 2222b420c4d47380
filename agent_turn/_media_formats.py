"""The bytes of an image or a PDF: its size, which decides what it costs, and the image to send."""

import functools
import io
import struct
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any, NamedTuple

from agent_turn._errors import InputError, UsageError

_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
_JPEG_QUALITIES = (90, 70, 50, 30)

_one_thread = threading.RLock()  # PDFium crashes if two threads use it, even on different files.


class ImageLimits(NamedTuple):
    """The most that a provider takes in one image."""

    side: int
    file_bytes: int
    side_read: int
    """To this the provider itself scales a larger image down."""


def image_header(data: bytes) -> tuple[str, int, int]:
    """The media type, width and height. Raises ValueError for a format that providers refuse."""
    from PIL import Image

    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as picture:
            # A camera's JPEG with further frames in it opens as an MPO.
            return f"image/{picture.format}".replace("MPO", "JPEG").lower(), *picture.size
    except Image.DecompressionBombError:
        raise ValueError("this image has too many pixels to open. Scale it down first") from None
    except (OSError, ValueError):
        raise ValueError(
            "these are not the bytes of a PNG, JPEG, GIF or WebP image. Convert another format "
            "first, and read a path with Image.of_file()"
        ) from None


@functools.lru_cache(maxsize=8)
def image_to_send(data: bytes, limits: ImageLimits | None) -> bytes:
    """The image upright and within `limits`. One that is so already keeps its bytes.

    Providers ignore EXIF data, so they would see a photo that was taken upright on its side.
    """
    from PIL import ExifTags, Image, ImageOps

    stored = Image.open(io.BytesIO(data), formats=_FORMATS)
    is_turned = False
    with suppress(SyntaxError, struct.error):  # Damaged EXIF data is ignored, as viewers ignore it.
        if "exif" in stored.info:
            is_turned = stored.getexif().get(ExifTags.Base.Orientation) in range(2, 9)
    fits = not limits or (max(stored.size) <= limits.side and len(data) <= limits.file_bytes)
    if fits and not is_turned:
        return data
    try:
        picture = ImageOps.exif_transpose(stored) if is_turned else stored.copy()
    except OSError as error:
        raise InputError(f"An image is damaged: {error}.") from None
    if picture.mode.startswith("I"):  # Converting would turn most of its 16 bits white.
        picture = picture.point(lambda grey: grey / 256)
    picture = picture.convert("RGBA")
    if limits:
        picture.thumbnail((limits.side_read, limits.side_read))
    picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture)
    lossless = [("PNG", None)] if stored.format in ("PNG", "GIF") else []
    for kind, quality in (*lossless, *(("JPEG", each) for each in _JPEG_QUALITIES)):
        picture.convert("RGB").save(file := io.BytesIO(), kind, quality=quality)
        if not limits or file.tell() <= limits.file_bytes:
            break
    return file.getvalue()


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
