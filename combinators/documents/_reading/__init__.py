"""The one place where files and folders are read, for the command and for `read`."""

from combinators.documents._formats import Format
from combinators.documents._reading.content import Content, Each, Segment, cite
from combinators.documents._reading.files import MAX_MEGABYTES, File
from combinators.documents._reading.notes import some
from combinators.documents._reading.numbers import WrittenFloat, write_json
from combinators.documents._reading.options import Reading
from combinators.documents._reading.reader import read, read_tables, read_texts

__all__ = [
    "MAX_MEGABYTES",
    "Content",
    "Each",
    "File",
    "Format",
    "Reading",
    "Segment",
    "WrittenFloat",
    "cite",
    "read",
    "read_tables",
    "read_texts",
    "some",
    "write_json",
]
