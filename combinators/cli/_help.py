"""A command's help, with its options in groups and no Python types."""

import re
from collections import defaultdict
from typing import Any

from typer.core import TyperArgument, TyperCommand, TyperOption

_LOWER_BOUND = re.compile(r"  \[x>=[\d.]+\]|; x>=[\d.]+")
"""Typer's note on a number's range. The error for a number that is too small says it too."""


class Command(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = [str(one.metavar) for one in self.params if isinstance(one, TyperArgument)]
        return ["[OPTIONS]", *arguments]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        groups: dict[str, list[Any]] = defaultdict(list)
        for one in self.params:
            if isinstance(one, TyperArgument):
                groups["Arguments"].append((one.metavar, one.help))
            elif isinstance(one, TyperOption) and (record := one.get_help_record(ctx)):
                usage, text = record
                groups[one.rich_help_panel or "Options"].append((usage, _LOWER_BOUND.sub("", text)))
        for title, rows in groups.items():
            with formatter.section(title):
                formatter.write_dl(rows)
