"""Does the time to read a file, or to chunk a text, grow in line with its size?

    python benchmarks/reading.py [.pdf .html spaces no-spaces ...]

It exits with 1 if ten times the size takes over 13 times the CPU time. Name suffixes to read only
those. `spaces` and `no-spaces` chunk 100,000 characters of English and of Japanese.
"""

import gzip
import io
import json
import os
import sys
import tempfile
import time
import timeit
from email.message import EmailMessage
from pathlib import Path

import openpyxl
import pyarrow.parquet

from combinators.documents import chunk, read

sys.path.append(str(Path(__file__).parent.parent / "tests" / "support"))
from sample_documents import docx, lines, paragraph, pdf, table

MOST = 13
SENTENCES = {"spaces": "The lamp was lit at dusk. ", "no-spaces": "東京の灯台。"}
ROWS = [["Town", "Boats"], *([f"Harbour {n}", str(n)] for n in range(5))]


def sentences(page):
    """About a page of text, with words that no other page has."""
    word = "".join(chr(ord("a") + int(digit)) for digit in str(page))
    return [f"The lamp at {word} was lit at dusk, and burned for {n} hours." for n in range(40)]


def html(pages):
    rows = "".join(f"<tr><td>{town}<td>{boats}" for town, boats in ROWS)
    return "".join(
        f"<h2>Log {page}</h2><p>{'<p>'.join(sentences(page))}<table>{rows}</table>"
        for page in range(pages)
    ).encode()


def word(pages):
    return docx("".join("".join(map(paragraph, sentences(n))) + table(*ROWS) for n in range(pages)))


def mail(pages):
    message = EmailMessage()
    message["Subject"] = "The log"
    message.set_content(html(pages).decode(), subtype="html")
    return bytes(message)


def subtitles(pages):
    said = enumerate(line for page in range(pages) for line in sentences(page))
    return "".join(f"{n}\n00:00:01,000 --> 00:00:02,000\n{line}\n\n" for n, line in said).encode()


def tickets(rows):
    return [{"id": n, "sum": n % 97 + 0.25, "text": f"Parcel {n} is late."} for n in range(rows)]


def cells(rows):
    return [["id", "sum", "text"], *(list(row.values()) for row in tickets(rows))]


def separated(separator, rows):
    return "".join(f"{separator.join(map(str, row))}\n" for row in cells(rows)).encode()


def excel(rows):
    book = openpyxl.Workbook()
    for row in cells(rows):
        book.active.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


def parquet(rows):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(tickets(rows)), file := io.BytesIO())
    return file.getvalue()


# For each suffix: what makes a file of a given size, and the size of a usual file.
MAKERS = {
    ".pdf": (lambda pages: pdf(*(lines(*sentences(page)) for page in range(pages))), 10),
    ".docx": (word, 10),
    ".html": (html, 20),
    ".html.gz": (lambda pages: gzip.compress(html(pages)), 20),
    ".eml": (mail, 5),
    ".csv": (lambda rows: separated(",", rows), 2000),
    ".tsv": (lambda rows: separated("\t", rows), 2000),
    ".jsonl": (lambda rows: "\n".join(map(json.dumps, tickets(rows))).encode(), 2000),
    ".xlsx": (excel, 2000),
    ".parquet": (parquet, 2000),
    ".srt": (subtitles, 30),
}


def cpu_seconds():
    """With those of the process that unpacks a workbook or a Parquet file."""
    return time.process_time() + os.times().children_user + os.times().children_system


def fastest(work):
    return min(timeit.repeat(work, timer=cpu_seconds, repeat=5, number=1))


def reading(suffix, factor):
    make, usual = MAKERS[suffix]
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, f"sample{suffix}")).write_bytes(make(factor * usual))
        return fastest(lambda: read(path, skip_odd_rows=True, on_note=lambda _: None))


def chunking(kind, factor):
    text = SENTENCES[kind] * (factor * 100_000 // len(SENTENCES[kind]))
    return fastest(lambda: chunk(text))


if __name__ == "__main__":
    ratios = []
    for kind in sys.argv[1:] or [*MAKERS, *SENTENCES]:
        timed = reading if kind in MAKERS else chunking
        small, large = timed(kind, 1), timed(kind, 10)
        ratios.append(large / small)
        print(f"{kind:9} {small:6.3f} s, ten times the size {large:6.3f} s: {large / small:.1f}")
    sys.exit(max(ratios) > MOST)
