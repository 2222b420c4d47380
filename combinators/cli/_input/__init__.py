"""The one place where the command reads its input."""

from combinators.cli._input._content import Content, cite
from combinators.cli._input._reader import EachOption, Files, Folders, Item, Reader

__all__ = ["Content", "EachOption", "Files", "Folders", "Item", "Reader", "cite"]
