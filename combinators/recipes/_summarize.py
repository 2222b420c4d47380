"""summarize: read each chunk into cited claims, and let a fold's finish group and rank them."""

import asyncio
import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Any, Unpack

from pydantic import BaseModel, Field, create_model

from agent_turn import InputError, Model, Plan, Run, TurnOptions
from agent_turn.extend import Displayed, Recipe, html, require_count
from combinators import Cited, Grounded, Group, Hidden, Once, combiner, extractor, fold
from combinators.documents import Document, Excerpt, Span, excerpts
from combinators.extend import Step, check_documents, unsupported
from combinators.recipes._shared.wording import Overview, Statement

CHUNK_SIZE = 3000
LONGEST_FOCUS = 4000
LONG_TEXT = 4
"""A text with more chunks than this for each point is summarized by its themes."""
NOTHING_FOUND = "Nothing was found: no part of the text was judged to bear on the focus."

READ = """\
This passage may be part of a longer text. Note its main points: at most {most}, each a different \
one. Leave out examples and minor detail."""
READ_FOR_FOCUS = """\
Note each specific fact in the passage that answers the `question`, or none if it has none. Leave \
out general remarks, and what only mentions the subject."""
WORDING = """ A point states one claim, in one sentence of at most 30 words that names its \
subject. Use the passage's language, keep its names and figures exact, and say nothing that the \
sentences you cite do not."""
PICK = """\
This passage may be part of a longer text. Choose the sentences that best state its main points: \
at most {most}, each of which can be read on its own."""
PICK_FOR_FOCUS = """\
Choose each sentence of the passage that states a specific fact in answer to the `question`, or \
none if there is none. Leave out general remarks, and what only mentions the subject."""
FINISH = """\
These are claims from the parts of a text, for a summary of it{about}. Specific claims matter more \
than general remarks. Keep both sides of a disagreement. Write in the claims' language and add \
nothing: a point is one sentence, and an overview two, led by the central claim."""


class Point(BaseModel):
    """One statement, and the sentences of the source that it rests on."""

    text: str
    """The statement, in the model's words or, with `quotes`, in the source's."""
    spans: list[Span] = Field(min_length=1)
    """Every place that was cited for it. `document.quote(span)` gives the text of each."""


class Summary(BaseModel, Displayed):
    """The gist of a text, and its main points in the text's order."""

    overview: str
    """The whole in a few sentences. Unlike the points, it cites nothing."""
    points: list[Point]
    """Empty only if the text has nothing on the focus. Code then writes the overview."""
    minor: list[Point] = []
    """The other claims that were read: trivia, and those that `max_points` has no room for."""

    def _blocks(self) -> Iterator[str]:
        yield html.heading("Summary", html.counted(len(self.points), "point"))
        yield html.paragraph(self.overview)
        if self.points:
            yield _table(self.points)
        if self.minor:
            yield html.folded(html.counted(len(self.minor), "minor point"), _table(self.minor))


def _table(points: list[Point]) -> str:
    def cells(point: Point) -> list[str]:
        places: dict[str, list[str]] = {}
        for span in point.spans:
            places.setdefault(span.source, []).append(f"{span.start}\N{EN DASH}{span.end}")
        cited = "; ".join(f"{source}: {', '.join(ranges)}" for source, ranges in places.items())
        return [point.text, html.dim(cited)]

    return html.table(["point", "source and characters"], points, cells)


def summarize(
    documents: str | Document | Iterable[str | Document],
    *,
    focus: str | None = None,
    quotes: bool = False,
    max_points: int = 12,
    chunk_size: int | None = None,
    keep: bool = False,
    merge_model: Model | str | None = None,
    **options: Unpack[TurnOptions],
) -> Run[Summary]:
    """Summarize any amount of text as an overview and a few points that cite their sentences.

    One request reads each chunk into claims. The fold's finish then joins those that say the same,
    keeps the ones that matter most and writes the overview. A long text with no focus, such as a
    book, seldom repeats a claim, so in prose its points are themes that cover all the claims. That
    is from four chunks for each point.

    Prompts hold no offsets or file names. With the cache on, an edit therefore repeats only the
    chunks near it (or all those under a heading that it changes), and the finish.

    Args:
        documents: A string, a `Document`, or several of either. Each needs a source of its own.
        focus: A subject or a question, of up to 4,000 characters. The whole text is still read,
            but only what bears on the focus is summarized. If nothing does, the summary has no
            points and its overview says so.
        quotes: If true, the model chooses sentences and writes nothing. Each point is a sentence
            of the source, and the overview is the point with most citations.
        max_points: The most points in the summary.
        chunk_size: The most characters that one request reads. The default is 3,000, or 1,500 for
            a text of up to 15,000 with no focus.
        keep: Hold every node, so that `Result.tree` can say `why` and what was `lost`. The tree's
            items are the chunks.
        merge_model: A stronger model that groups and ranks the claims, and writes the overview.
            `model` then only reads the chunks.
        options: A turn's options, for every turn. `name` and `on_event` go to the whole run.

    Raises:
        InputError: There is no text, or two documents have the same source.
    """
    checked = check_documents(documents)
    if not any(document.text.strip() for document in checked):
        raise InputError("There is no text to summarize.")
    if focus is not None:
        focus = _check_focus(focus)
    length = sum(len(document.text) for document in checked)
    if chunk_size is None:
        chunk_size = CHUNK_SIZE // 2 if length <= 5 * CHUNK_SIZE and not focus else CHUNK_SIZE
    require_count("chunk_size", chunk_size, 1)
    require_count("max_points", max_points, 1)
    recipe = Recipe("summarize", options, merge_model)
    recipe.require_model()
    by_themes = not (quotes or focus) and length > LONG_TEXT * max_points * chunk_size
    digest = _digest(max_points, quotes, by_themes)
    told = FINISH.format(about=f" that answers this: {focus}\n" if focus else "")
    merge = combiner(digest, instructions=told, **recipe.merge_options | {"name": "finish"})
    read = _Reader(digest, focus, quotes, recipe.options | {"name": "read"})

    def folded(chunks: list[Excerpt]) -> Run[Any]:
        return fold(chunks, merge, leaf=read, keep=keep, name="fold")

    async def body() -> Summary:
        chunks = await asyncio.to_thread(excerpts, checked, chunk_size)
        return _summary(await recipe.step("fold", lambda: folded(chunks)), max_points)

    def plan() -> Plan:
        plan = folded(excerpts(checked, chunk_size)).plan()
        return replace(plan, known=tuple(_summary(one, max_points) for one in plan.known))

    return recipe.as_run(body, plan)


def _check_focus(focus: object) -> str:
    if not isinstance(focus, str) or not focus.strip():
        raise InputError("focus must be a subject or a question, as a string. Or leave it out.")
    if len(focus) > LONGEST_FOCUS:
        raise InputError(f"Most prompts hold the focus: keep it to {LONGEST_FOCUS:,} characters.")
    return check_documents(Document(text=focus.strip(), source="The focus"))[0].text


class Claim(BaseModel):
    text: Annotated[str, Grounded, Field(min_length=1)]
    sources: Cited


@functools.lru_cache(maxsize=64)
def _digest(max_points: int, quotes: bool, by_themes: bool) -> type[BaseModel]:
    """The combiner. Merges only gather its claims."""
    group = Group(max=max_points, rest=None if by_themes else "minor", verbatim=quotes)
    fields: dict[str, Any] = {"points": Annotated[list[Claim], group]}
    if not by_themes:
        fields["minor"] = Annotated[list[Claim], Hidden], []
    if not quotes:
        fields["overview"] = Annotated[Overview, Once, Grounded], ""
    return create_model("Digest", **fields)


class Note(BaseModel):
    sources: Cited
    text: Statement


class _Reader(Step):
    """Reads a chunk into a digest of its claims."""

    def __init__(
        self, digest: type[BaseModel], focus: str | None, quotes: bool, options: TurnOptions
    ) -> None:
        super().__init__("read", self.apply)
        least, most = (0, 8) if focus else (1, 3)
        bounds = Field(min_length=least, max_length=most)
        points: Any = Annotated[Cited, bounds] if quotes else Annotated[list[Note], bounds]
        if quotes:
            told = PICK_FOR_FOCUS if focus else PICK.format(most=most)
        else:
            told = (READ_FOR_FOCUS if focus else READ.format(most=most)) + WORDING
        self._read = extractor(create_model("Notes", points=points), instructions=told, **options)
        self._digest, self._focus = digest, focus

    async def apply(self, item: Excerpt) -> Any:
        return self._as_digest(await self._read.apply(self._shown(item)))

    def plan(self, item: Excerpt) -> Plan:
        plan = self._read.plan(self._shown(item))
        return replace(plan, known=tuple(map(self._as_digest, plan.known)))

    def _shown(self, chunk: Excerpt) -> object:
        return {"passage": chunk, "question": self._focus} if self._focus else chunk

    def _as_digest(self, notes: Any) -> Any:
        claims = (
            _checked(one) if isinstance(one, Note) else Claim(text=one.quote, sources=[one])
            for one in notes.points
        )
        return self._digest(points=sorted(claims, key=lambda claim: claim.sources[0].start))


def _checked(note: Note) -> Claim:
    """A note with a figure that its quotes lack gives way to those quotes."""
    quoted = [one.quote for one in note.sources]
    text = " ".join(" ".join(quoted).split()) if unsupported(note.text, quoted) else note.text
    return Claim(text=text, sources=note.sources)


def _summary(digest: Any, max_points: int) -> Summary:
    points, minor = _points(digest.points), _points(getattr(digest, "minor", []))
    if not points:  # If all is trivia, some of it must stand in.
        points, minor = minor[:max_points], minor[max_points:]
        overview = points[0].text if points else NOTHING_FOUND
    else:
        best = max(points, key=lambda point: len(point.spans))
        overview = getattr(digest, "overview", best.text)
    return Summary(overview=overview, points=points, minor=minor)


def _points(claims: Sequence[Claim]) -> list[Point]:
    return [
        Point(text=one.text, spans=[Span(**c.model_dump(exclude={"quote"})) for c in one.sources])
        for one in claims
    ]
