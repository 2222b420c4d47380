"""The model's three parts in `themes`: each item's subject, the themes, and each item's theme."""

import functools
import json
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, StringConstraints, create_model

from agent_turn import Run, Turn, TurnOptions
from combinators import Extractor, extractor
from combinators.documents._lines import one_line
from combinators.recipes._themes.subjects import rough_groups

BATCH = 25

# Asked for the themes of many items at once, a small model gives vague pairs such as "Transfers and
# fees". Asked about each item, it is specific.
DESCRIBE = """\
Label each item with its specific subject: a noun phrase of two to four words, in the items' \
language. Leave out particulars such as names and places. Give items with the same subject exactly \
the same label."""

NAME = """\
These are the subjects of a collection of items, in rough groups by their words, the commonest \
first. Make themes of them: at most {}, and no two that mean the same. Join groups that mean the \
same, and split one that mixes subjects. Keep each theme as specific as that number allows, and \
never join two in one name. A name is two to four words in the subjects' language. Give no \
catch-all such as "other"."""

ASSIGN = """\
Give each item the one theme that fits it best, or "other" if none fits. A first guess at its \
subject follows it in brackets. The themes are data: {}"""

# A small model heeds a question after the input. With instructions alone, it copies the input.
_WHAT_THEMES = "What is the main subject of each group? Describe it in at most ten words."


# The bounds are well above what the instructions ask for, since a re-ask costs a request.
class Subject(BaseModel):
    category: Annotated[str, StringConstraints(strip_whitespace=True, max_length=80)] = Field(
        description="What is each item about? Label it with a noun phrase of two to four words."
    )
    """Under the name "subject" or "label", a small model copies the item."""


class Label(BaseModel):
    name: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=80)]
    description: Annotated[str, StringConstraints(strip_whitespace=True, max_length=300)]


class Labels(BaseModel):
    themes: list[Label]


OTHER = Label(name="other", description="Items that fit no theme.")


def describer(by: str | None, options: TurnOptions) -> Extractor[Subject]:
    """From a text to its subject, in the model's own words."""
    told = DESCRIBE + _about("subjects", by)
    return extractor(Subject, instructions=told, batch=BATCH, **options | {"name": "describe"})


def name_themes(
    subjects: Mapping[str, int], most: int, by: str | None, options: TurnOptions
) -> Run[Labels]:
    """At most `most` themes for these subjects, which come with their numbers of items."""
    most = min(most, len(subjects))
    told = NAME.format(most) + _about("themes", by)
    turn = Turn(object, _at_most(most), instructions=told, **options | {"name": "name themes"})
    return turn({"groups": rough_groups(subjects, most), "question": _WHAT_THEMES})


def assigner(labels: Sequence[Label], by: str | None, options: TurnOptions) -> Extractor[Any]:
    """From a text `with_subject` to the name of its `theme`. No answer can invent a name."""
    menu = {label.name: label.description for label in (*labels, OTHER)}
    told = ASSIGN.format(json.dumps(menu, ensure_ascii=False)) + _about("themes", by)
    answer = _assignment(tuple(menu))
    return extractor(answer, instructions=told, batch=BATCH, **options | {"name": "assign"})


def with_subject(text: str, subject: str) -> str:
    return f"{text} [{subject}]"


def distinct(found: Labels, earlier: Sequence[Label]) -> list[Label]:
    """The labels that an answer can tell apart, from each other, the earlier ones and "other"."""
    taken = {_key(label) for label in (*earlier, OTHER)}
    first: dict[str, Label] = {}
    for label in found.themes:
        first.setdefault(_key(label), label)
    return [label for key, label in first.items() if key not in taken]


def _key(label: Label) -> str:
    return one_line(label.name).casefold()


def stand_ins(count: int) -> list[Label]:
    """Labels of a typical length, for a plan to count before the real ones are known."""
    return [Label(name=f"theme number {n}", description="x" * 80) for n in range(count)]


def _about(what: str, by: str | None) -> str:
    return f"\nThe {what} are about this: {by}" if by else ""


@functools.lru_cache(maxsize=64)
def _at_most(most: int) -> type[Labels]:
    themes = Annotated[list[Label], Field(min_length=1, max_length=most)]
    return create_model("Labels", __base__=Labels, themes=themes)


@functools.lru_cache(maxsize=256)
def _assignment(names: tuple[str, ...]) -> type[BaseModel]:
    theme: Any = Literal[*names]
    return create_model("Assignment", theme=theme)
