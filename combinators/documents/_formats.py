"""The names of the formats, apart from the reader so that importing them costs nothing."""

from typing import Literal

Format = Literal[
    "text", "pdf", "word", "html", "email", "subtitles", "csv", "excel", "parquet", "jsonl", "json"
]
