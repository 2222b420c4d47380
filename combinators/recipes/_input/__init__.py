"""The one place where files and folders are read, for the command and for `KeywordIndex`."""

from combinators.recipes._input._content import Content, Each, Piece, cite
from combinators.recipes._input._csv import Header
from combinators.recipes._input._files import MAX_MEGABYTES, File
from combinators.recipes._input._formats import Format, Reading, read
from combinators.recipes._input._notes import count, some

__all__ = [
    "MAX_MEGABYTES",
    "Content",
    "Each",
    "File",
    "Format",
    "Header",
    "Piece",
    "Reading",
    "cite",
    "count",
    "read",
    "some",
]
