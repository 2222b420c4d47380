"""What every task of the quality benchmark is given, and what it gives back."""

import statistics
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from sklearn.feature_extraction.text import TfidfVectorizer

from agent_turn import Usage, workflow
from agent_turn.extend import embed, resolve_embedder
from combinators import pmap

Case = TypeVar("Case")

TIMEOUT = 1800
"""Seconds for one request. A model on a processor can take many minutes."""

NO_MODEL = ("BM25", "grouping", "Ward clusters", "nearest name", "chance")
"""The methods that use no language model. On each of their measures, higher is better."""

PUBLISHED = {
    "banking77_train.csv": "banking_data/train.csv in github.com/PolyAI-LDN/task-specific-datasets",
    "federalist_10.txt": "paper No. 10 in github.com/GITenberg/The-Federalist-Papers_1404",
    "noveleval.jsonl": "NovelEval in github.com/sunnweiwei/RankGPT",
    "summhay_haystacks.jsonl": "SummHay in github.com/salesforce/summary-of-a-haystack",
}
"""What each data file is made from."""


class MissingData(Exception):
    """A task cannot run without a file that the user has not given."""


@dataclass(frozen=True)
class Setting:
    data: Path | None
    """The folder with the labelled data sets."""
    short: bool = False
    """Whether to take only a few cases, for a first look."""
    seed: int = 0
    """Decides the samples. The prompts of `themes` were tuned on samples of seeds 0 to 3."""
    samples: int | None = None
    """How many samples `themes` takes."""
    queries: int | None = None
    """How many queries `summhay` takes."""
    documents: int | None = None
    """How many documents each of those queries reads."""
    news: bool = False
    """Whether `summhay` leaves out the haystacks of conversations."""
    styles: Sequence[str] = ("prose", "quotes")
    """How `summhay` has its summaries made."""
    show: bool = False
    """Whether to print each summary."""

    def file(self, name: str) -> Path:
        if self.data is None or not (self.data / name).is_file():
            raise MissingData(
                f"needs {name} in the folder that --data names. It is made from "
                f"{PUBLISHED[name]}, as docs/quality.md says."
            )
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
    failures: Sequence[str] = ()
    """What went wrong in each case that has no value."""

    @property
    def mean(self) -> float:
        return statistics.fmean(self.values)

    @property
    def standard_error(self) -> float | None:
        count = len(self.values)
        return statistics.stdev(self.values) / count**0.5 if count > 1 else None


async def measure(
    name: str, method: str, cases: Sequence[Case], value: Callable[[Case], Awaitable[float]]
) -> Score:
    """The `value` of every case, with their usage. A case that fails does not stop the others."""

    async def attempt(case: Case) -> float | Exception:
        try:
            return await value(case)
        except Exception as error:
            return error

    result = await workflow(method, lambda: pmap(cases, attempt)).result()
    values = [one for one in result.value if not isinstance(one, Exception)]
    failures = [
        f"{name}, case {number}: {describe(one)}"
        for number, one in enumerate(result.value, 1)
        if isinstance(one, Exception)
    ]
    return Score(name, method, values, result.telemetry.usage, failures)


async def vectors(texts: Sequence[str]) -> Any:
    """A row of unit length for each: the embedder's, or else sparse, of character 3- to 5-grams."""
    if resolve_embedder():
        return await embed(texts)
    weigher = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), sublinear_tf=True)
    return weigher.fit_transform(texts)


def describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"
