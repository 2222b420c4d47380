"""Small images and PDFs, made on the spot."""

import io
import random
import struct
import zlib

import pypdf

from agent_turn import Image, Pdf


def png(width=8, height=8, seed=0):
    """Grey noise, which does not compress: the file has about a byte for each pixel."""

    def chunk(kind, body):
        check = struct.pack(">I", zlib.crc32(kind + body))
        return struct.pack(">I", len(body)) + kind + body + check

    rng = random.Random(seed)
    rows = b"".join(b"\0" + rng.randbytes(width) for _ in range(height))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def image(seed=0, width=8, height=8):
    return Image(data=png(width, height, seed))


def saved(picture, kind, **options):
    picture.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def pdf_bytes(pages=1, text="", password=None):
    writer, objects = pypdf.PdfWriter(), pypdf.generic
    font = {"/Type": "/Font", "/Subtype": "/Type1", "/BaseFont": "/Helvetica"}

    def as_object(value):
        if isinstance(value, str):
            return objects.NameObject(value)
        return objects.DictionaryObject({as_object(k): as_object(v) for k, v in value.items()})

    for _ in range(pages):
        page, content = writer.add_blank_page(612, 792), objects.DecodedStreamObject()
        content.set_data(f"BT /F 1 Tf ({text}) Tj ET".encode())
        page[as_object("/Resources")] = as_object({"/Font": {"/F": font}})
        page.replace_contents(content)
    if password:
        writer.encrypt(password)
    writer.write(file := io.BytesIO())
    return file.getvalue()


def pdf(pages=1, text=""):
    return Pdf(data=pdf_bytes(pages, text))
