"""What every task of the quality benchmark is given, and what it gives back."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from agent_turn import Usage


class MissingData(Exception):
    """A task cannot run without a file that the user has not given."""


@dataclass(frozen=True)
class Setting:
    data: Path | None
    """The folder with the labelled data sets."""
    short: bool
    """Whether to take only a few cases, for a first look."""
    seed: int
    """Decides the samples. The prompts were tuned on other seeds than the default."""

    def file(self, name: str) -> Path:
        if self.data is None or not (self.data / name).is_file():
            raise MissingData(f"needs {name} in the folder that --data names")
        return self.data / name


@dataclass(frozen=True)
class Score:
    """One measure of one method, with a value for each case."""

    measure: str
    method: str
    """The recipe, or a baseline such as "chance"."""
    values: Sequence[float]
    usage: Usage | None = None
    """What this run spent on it. Replies from the cache cost nothing."""

    @property
    def mean(self) -> float:
        return statistics.fmean(self.values)

    @property
    def standard_error(self) -> float | None:
        count = len(self.values)
        return statistics.stdev(self.values) / count**0.5 if count > 1 else None
