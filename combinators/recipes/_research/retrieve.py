"""What a retriever is, and how one is called."""

import inspect
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Mapping
from itertools import islice
from typing import Any, TypeAlias

from agent_turn import InputError
from agent_turn.extend import in_thread
from combinators.documents import Document, Excerpt
from combinators.extend import as_excerpt, texts_of_column

Results: TypeAlias = Iterable[Excerpt | Document | str]

Retriever: TypeAlias = Callable[
    [str], Results | Awaitable[Results] | AsyncIterable[Excerpt | Document | str]
]
"""From a query to results, best first. A plain function runs in a thread."""


async def excerpts(retrieve: Retriever, query: str, most: int) -> list[Excerpt]:
    """Make one search, and give its results as excerpts.

    Args:
        retrieve: The user's retriever, sync or async.
        query: What to search for.
        most: How many results to take. A lazy retriever is read no further.
    """
    try:
        return list(map(_excerpt, await _first(retrieve, query, most)))
    except Exception as error:
        error.add_note(f"While retrieving {query!r}.")
        raise


async def _first(retrieve: Retriever, query: str, most: int) -> list[object]:
    is_async = inspect.iscoroutinefunction(retrieve)
    results: Any = retrieve(query) if is_async else await in_thread(retrieve, query)
    if inspect.isawaitable(results):
        results = await results
    results = texts_of_column(results)
    if isinstance(results, AsyncIterable):
        taken = []
        async for result in results:
            taken.append(result)
            if len(taken) == most:
                break
        return taken
    if isinstance(results, str | Document | Excerpt):
        return [results]
    if isinstance(results, Mapping | bytes) or not isinstance(results, Iterable):
        raise InputError(
            f"retrieve must return a list, empty if nothing is found, not {type(results).__name__}."
        )
    # A generator does its work as it is read, so reading it may block too.
    return await in_thread(list, islice(results, most))


def _excerpt(result: object) -> Excerpt:
    """A text with no name is named by its content, so it is one source in every search."""
    if not isinstance(result, str | Document | Excerpt):
        raise InputError(
            f"retrieve returned a {type(result).__name__}. Give each result as a Document, an "
            "Excerpt or a string."
        )
    return as_excerpt(result)
