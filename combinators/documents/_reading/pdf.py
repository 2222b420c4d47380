"""A PDF's pages as text, with a model's reading of those that are scans."""

import io

from agent_turn import Image, InputError
from agent_turn._media_formats import opened_pdf
from combinators.documents._reading import scans
from combinators.documents._reading.capped import unpack
from combinators.documents._reading.content import Segment
from combinators.documents._reading.extras import library
from combinators.documents._reading.notes import some
from combinators.documents._reading.options import Reading

_LONGEST_SIDE = 2000
"""Pixels of a page as a model gets it: about 170 to the inch for A4."""


def read_pdf(name: str, data: bytes, how: Reading) -> list[Segment]:
    library("pypdfium2", name, "pdf")
    from combinators.documents._reading.pdf_text import UNKNOWN, Page

    found = [Page(*page) for page in unpack(name, data, "pdf")]
    pages = {n: Segment(n, p.text, margins=p.margins) for n, p in enumerate(found, 1) if p.text}
    if patchy := [str(number) for number, page in pages.items() if UNKNOWN in page.value]:
        how.note(f"{name}: {UNKNOWN} stands for signs that a font hides, on page {some(patchy)}.")
    if how.ocr is not None:
        library("PIL", name, "pdf")
        scanned = [n for n, page in enumerate(found, 1) if not page.text and not page.is_blank]
        read = scans.transcribe(scanned, lambda n: _draw(name, data, n), how) if scanned else []
        pages |= {page.number: page for page in read if page.value}
    advice = f" {scans.advice(how)}" if how.ocr is None else ""
    if not pages:
        raise InputError(
            f"{name} holds no text that can be read: it is probably a scan, or its fonts hide "
            f"their letters.{advice}"
        )
    if skipped := [str(number) for number in range(1, len(found) + 1) if number not in pages]:
        how.note(
            f"{name}: skipped pages with no text, which may be scans: {some(skipped)}.{advice}"
        )
    return [pages[number] for number in sorted(pages)]


def _draw(name: str, data: bytes, number: int) -> Image:
    try:
        with opened_pdf(data) as pdf:
            pdf.init_forms()
            page = pdf[number - 1]
            bitmap = page.render(scale=_LONGEST_SIDE / max(*page.get_size(), 1))
            bitmap.to_pil().save(file := io.BytesIO(), "JPEG", quality=90)
            bitmap.close()
    except ValueError as error:
        raise InputError(f"{name} {error}.") from None
    return Image(data=file.getvalue())
