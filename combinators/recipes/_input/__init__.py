"""The one place where files and folders are read, for the command and for `KeywordIndex`."""

from combinators.recipes._input._content import Content, Each, Piece, cite
from combinators.recipes._input._files import MAX_MEGABYTES, File
from combinators.recipes._input._formats import read
from combinators.recipes._input._notes import count, some
from combinators.recipes._input._numbers import WrittenFloat, write_json
from combinators.recipes._input._reading import Format, Reading

__all__ = [
    "MAX_MEGABYTES",
    "Content",
    "Each",
    "File",
    "Format",
    "Piece",
    "Reading",
    "WrittenFloat",
    "cite",
    "count",
    "read",
    "some",
    "write_json",
]
