"""The model's three parts in `themes`: each item's subject, the themes, and each item's theme."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, StringConstraints, create_model
from typing_extensions import TypeAliasType

from agent_turn import Run, Turn, TurnOptions
from combinators.documents._lines import one_line
from combinators.extend import Ask, Asking, Question
from combinators.recipes._themes.subjects import rough_groups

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
subject follows it in brackets."""

# A small model heeds a question after the input. With instructions alone, it copies the input.
_WHAT_SUBJECT = "What is each item about? Label it with a noun phrase of two to four words."
_WHAT_THEMES = "What is the main subject of each group? Describe it in at most ten words."
_WHICH_THEME = "Which theme fits each item best?"

# The bounds are well above what the instructions ask for, since a re-ask costs a request.
subject = TypeAliasType(
    "subject", Annotated[str, StringConstraints(strip_whitespace=True, max_length=80)]
)


class Label(BaseModel):
    name: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=80)]
    description: Annotated[str, StringConstraints(strip_whitespace=True, max_length=300)]


class Labels(BaseModel):
    themes: list[Label]


OTHER = Label(name="other", description="Items that fit no theme.")


def describer(by: str | None, options: TurnOptions) -> Asking:
    """From a batch to the subject of each text, in the model's own words."""

    def ask(texts: Sequence[str]) -> Ask[dict[str, str]]:
        told = DESCRIBE + _about("subjects", by)
        question = _subjects(len(texts))
        finish = functools.partial(_by_text, texts)
        shown = {"items": _numbered(texts), "question": _WHAT_SUBJECT}
        return Ask(told, options | {"name": "describe"}, shown, question, finish)

    return Asking("describe", ask)


def name_themes(
    subjects: Mapping[str, int], most: int, by: str | None, options: TurnOptions
) -> Run[Labels]:
    """At most `most` themes for these subjects, which come with their numbers of items."""
    most = min(most, len(subjects))
    told = NAME.format(most) + _about("themes", by)
    turn = Turn(object, _at_most(most), instructions=told, **options | {"name": "name themes"})
    return turn({"groups": rough_groups(subjects, most), "question": _WHAT_THEMES})


def assigner(
    labels: Sequence[Label], subjects: Mapping[str, str], by: str | None, options: TurnOptions
) -> Asking:
    """From a batch to the name of each text's theme. No answer can miss a text or invent a name."""
    menu = {label.name: label.description for label in (*labels, OTHER)}

    def ask(texts: Sequence[str]) -> Ask[dict[str, str]]:
        told = ASSIGN + _about("themes", by)
        items = _numbered((f"{text} [{subjects[text]}]" for text in texts), "item_")
        shown = {"themes": menu, "items": items, "question": _WHICH_THEME}
        question = _assignment(tuple(menu), len(texts))
        finish = functools.partial(_by_text, texts)
        return Ask(told, options | {"name": "assign"}, shown, question, finish)

    return Asking("assign", ask)


def distinct(found: Labels) -> list[Label]:
    """The labels that an answer can tell apart, from each other and from "other"."""
    first = {OTHER.name: OTHER}
    for label in found.themes:
        first.setdefault(one_line(label.name).casefold(), label)
    return list(first.values())[1:]


def stand_ins(count: int) -> list[Label]:
    """Labels of a typical length, for a plan to count before the real ones are known."""
    return [Label(name=f"theme number {n}", description="x" * 80) for n in range(count)]


def _about(what: str, by: str | None) -> str:
    return f"\nThe {what} are about this: {by}" if by else ""


def _numbered(texts: Iterable[str], prefix: str = "") -> dict[str, str]:
    return {f"{prefix}{number}": text for number, text in enumerate(texts, 1)}


def _by_text(texts: Sequence[str], answer: BaseModel) -> dict[str, str]:
    return {text: said for text, (_, said) in zip(texts, answer, strict=True)}


def _for_each(title: str, key: str, items: int, alias: Any) -> Question:
    """One required field for each item, such as `item_1`, of a type that is spelled out once.

    A small model loses its place in a plain array. It chooses well only under the items' own keys,
    but for a free text it needs other keys, or it copies the items.
    """
    fields: dict[str, Any] = {f"{key}_{n}": alias for n in range(1, items + 1)}
    return Question(create_model(title, **fields))


@functools.lru_cache(maxsize=64)
def _subjects(items: int) -> Question:
    return _for_each("Subjects", "category", items, subject)


@functools.lru_cache(maxsize=64)
def _at_most(most: int) -> type[Labels]:
    themes = Annotated[list[Label], Field(min_length=1, max_length=most)]
    return create_model("Labels", __base__=Labels, themes=themes)


@functools.lru_cache(maxsize=256)
def _assignment(names: tuple[str, ...], items: int) -> Question:
    theme = TypeAliasType("theme", Literal[*names])  # type: ignore[valid-type]
    return _for_each("Assignment", "item", items, theme)
