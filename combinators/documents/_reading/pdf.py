"""The text of a PDF's pages."""

import io
import logging

from agent_turn import InputError
from combinators.documents._reading.content import Segment
from combinators.documents._reading.notes import Notify, some


def read_pdf(name: str, data: bytes, note: Notify) -> list[Segment]:
    pages = [Segment(number, text.strip()) for number, text in enumerate(_texts(name, data), 1)]
    blank = [str(page.number) for page in pages if not page.value]
    if len(blank) == len(pages):
        raise InputError(
            f"{name} holds no text, so it is probably a scan. Run OCR on it, as with ocrmypdf."
        )
    if blank:
        note(f"{name}: skipped pages with no text, which may be scans: {some(blank)}.")
    return [page for page in pages if page.value]


def _texts(name: str, data: bytes) -> list[str]:
    try:
        import pypdf
    except ImportError:
        raise InputError(f"{name} is a PDF: install the extra agent-turn[pdf].") from None
    logging.getLogger("pypdf").setLevel(logging.CRITICAL)  # It logs each flaw that it repairs.
    try:
        texts = [page.extract_text() for page in pypdf.PdfReader(io.BytesIO(data)).pages]
    except pypdf.errors.FileNotDecryptedError:
        raise InputError(f"{name} is encrypted. Save a copy without the password.") from None
    except Exception as error:  # A damaged file can fail anywhere in the parser.
        raise InputError(f"{name} is damaged, or is not a PDF: {error}.") from error
    # A broken font can map a glyph to half of a surrogate pair.
    return [text.encode(errors="replace").decode() for text in texts]
