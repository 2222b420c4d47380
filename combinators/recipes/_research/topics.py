"""The unfolding half of `research`: from one question to distinct searches."""

from typing import Annotated

from pydantic import BaseModel, Field, StringConstraints

from combinators import Expander


class Search(BaseModel):
    """Plan the research of a question. Each child is a short query for a search engine that
    names its subject in full, and looks into a different part of the node or for evidence against.
    """

    query: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]


class Topic(BaseModel):
    """A node of the tree. A merge sees its query, and what that was split from."""

    query: str
    ancestors: tuple[str, ...] = ()
    taken: frozenset[str] = Field(default=frozenset(), exclude=True)
    """The keys of its ancestors, its siblings and theirs, which no child may repeat."""
    is_leaf: bool = Field(default=False, exclude=True)


def key(query: str) -> str:
    """Equal for queries that differ only in case, spacing or closing punctuation."""
    return " ".join(query.casefold().split()).rstrip("?.! ")


def as_search(query: str) -> Search:
    """The bound on a query is for the model: the user's question may be longer."""
    return _Given(query=query)


class _Given(Search):
    query: str


async def split(expand: Expander[Search], topic: Topic) -> list[Topic] | None:
    """The topic's own search, so that a poor split loses nothing, and then the narrower ones."""
    if topic.is_leaf or len(topic.ancestors) == expand.max_depth:
        return None
    proposed = await expand(as_search(topic.query), list(map(as_search, topic.ancestors)))
    taken, queries = {*topic.taken, key(topic.query), ""}, []
    for child in proposed or ():
        if key(child.query) not in taken:
            taken.add(key(child.query))
            queries.append(child.query)
    ancestors = (*topic.ancestors, topic.query)
    children = [Topic(query=q, ancestors=ancestors, taken=frozenset(taken)) for q in queries]
    return [topic.model_copy(update={"is_leaf": True}), *children] if children else None
