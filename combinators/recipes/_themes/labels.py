"""The model's two parts in `themes`: it names them, and it gives each item one of the names."""

import functools
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, StringConstraints, create_model
from typing_extensions import TypeAliasType

from agent_turn import Run, TurnOptions
from combinators import Group, combiner, extractor, fold, pmap
from combinators.extend import Ask, Asking, Question
from combinators.recipes._shared.wording import one_line

FAN_IN = 4

FIND = """\
Name the themes of these items: as few as cover them, each of a kind that many items could share."""

MERGE = """\
These are the themes of several batches of one collection. Join themes that mean the same. If there
are still too many, join the closest, and keep apart those that recur in several batches."""

WORDING = """
A name is two to four words in the items' language, and a description is one short sentence on what
belongs under it. Give no catch-all such as "other"."""

ASSIGN = 'Give each item the one theme that fits it best, or "other" if none fits.'


class Label(BaseModel):
    # The bounds are well above what the instructions ask for, since a re-ask costs a request.
    name: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=80)]
    description: Annotated[str, StringConstraints(strip_whitespace=True, max_length=300)]


class Labels(BaseModel):
    themes: list[Label]


OTHER = Label(name="other", description="Items that fit no theme.")


def find_labels(
    batches: Sequence[Sequence[str]], most: int, by: str | None, options: TurnOptions
) -> Run[Labels]:
    """Name the themes of each batch, and merge the names until at most `most` are left."""
    labels = _at_most(min(most, sum(map(len, batches))))
    rules = WORDING + _about(by)
    read = extractor(labels, instructions=FIND + rules, **options | {"name": "name"})
    merge = combiner(labels, instructions=MERGE + rules, **options | {"name": "merge"})
    return fold(batches, merge, leaf=read, fan_in=FAN_IN, shape="stable", name="find themes")


def distinct(found: Labels) -> list[Label]:
    """The labels that an answer can tell apart, from each other and from "other"."""
    first = {OTHER.name: OTHER}
    for label in found.themes:
        first.setdefault(one_line(label.name).casefold(), label)
    return list(first.values())[1:]


def stand_ins(count: int) -> list[Label]:
    """Labels of a typical length, for a plan to count before the real ones are known."""
    return [Label(name=f"theme number {n}", description="x" * 80) for n in range(count)]


def assign(
    batches: Sequence[Sequence[str]], labels: Sequence[Label], by: str | None, options: TurnOptions
) -> Run[list[dict[str, str]]]:
    """For each batch, the name of each text's theme. No answer can miss a text or invent a name."""
    menu = {label.name: label.description for label in (*labels, OTHER)}

    def ask(texts: Sequence[str]) -> Ask[dict[str, str]]:
        def finish(answer: BaseModel) -> dict[str, str]:
            return {text: name for text, (_, name) in zip(texts, answer, strict=True)}

        question = _assignment(tuple(menu), len(texts))
        shown = {"themes": menu, "items": dict(zip(_keys(len(texts)), texts, strict=True))}
        return Ask(ASSIGN + _about(by), options | {"name": "assign"}, shown, question, finish)

    return pmap(batches, Asking("assign", ask), name="assign themes")


def _about(by: str | None) -> str:
    return f"\nThe themes are about this: {by}" if by else ""


def _keys(count: int) -> list[str]:
    return [f"item_{n}" for n in range(1, count + 1)]


@functools.lru_cache(maxsize=64)
def _at_most(most: int) -> type[Labels]:
    grouped = Annotated[list[Label], Group(max=most), Field(min_length=1)]
    return create_model("Labels", __base__=Labels, themes=grouped)


@functools.lru_cache(maxsize=256)
def _assignment(names: tuple[str, ...], items: int) -> Question:
    # An alias, so that the schema lists the names once and not for each item.
    theme = TypeAliasType("theme", Literal[*names])  # type: ignore[valid-type]
    fields: dict[str, Any] = dict.fromkeys(_keys(items), theme)
    return Question(create_model("Assignment", __doc__="Give each item's theme.", **fields))
