"""One fold in each library: from a URL and limits to an async function that joins many notes.

The leaves are values, and each merge is one request. The folds written by hand validate nothing.
In LangGraph each level is a superstep, with no checkpointer. DocETL runs its parallel plan, which
uses threads over litellm and merges results in the order in which they finish.

What our fold gains is the time that the others spend waiting for each level's slowest request. It
grows with --sigma and with the depth of the tree. With --sigma 0 there is no gain, and going
leftmost first to keep few values alive can be slower than going by level.
"""

import asyncio
import math
import operator
from typing import Annotated, TypedDict

from task import INSTRUCTIONS, KEY, MODEL, body, note_type
from turns import bare_aiohttp, bare_litellm, litellm_model, server_model


def _groups(row, size):
    return [row[start : start + size] for start in range(0, len(row), size)]


def gather_aiohttp(url, fan_in, concurrency):
    return _by_level(bare_aiohttp(url), fan_in, concurrency)


def gather_litellm(url, fan_in, concurrency):
    return _by_level(bare_litellm(url), fan_in, concurrency)


def _by_level(join, fan_in, concurrency):
    slots = asyncio.Semaphore(concurrency)

    async def merge(parts):
        async with slots:
            return await join(parts)

    async def fold(row):
        while len(row) > 1:
            row = await asyncio.gather(*map(merge, _groups(row, fan_in)))
        return row[0]

    return fold


def litellm_limit(url, fan_in, concurrency):
    """A task for each merge. The semaphore serves them in order, so the bottom level goes first."""
    join, slots = bare_litellm(url), asyncio.Semaphore(concurrency)

    async def merge(parts):
        parts = [part if isinstance(part, str) else await part for part in parts]
        async with slots:
            return await join(parts)

    async def fold(row):
        while len(row) > 1:
            row = [asyncio.create_task(merge(group)) for group in _groups(row, fan_in)]
        return await row[0]

    return fold


def with_langgraph(url, fan_in, concurrency):
    from langchain_openai import ChatOpenAI
    from langgraph.graph import END, START, StateGraph
    from langgraph.types import Overwrite, Send

    chat = ChatOpenAI(model=MODEL, base_url=url, api_key=KEY)
    model = chat.with_structured_output(note_type(), method="function_calling")

    class State(TypedDict):
        row: list[str]
        merged: Annotated[list[str], operator.add]

    def spread(state):
        row = state["row"]
        return [Send("merge", {"row": g}) for g in _groups(row, fan_in)] if len(row) > 1 else END

    async def merge(state):
        return {"merged": [(await model.ainvoke(body(state["row"])["messages"])).text]}

    async def collect(state):
        return {"row": state["merged"], "merged": Overwrite([])}

    builder = StateGraph(State).add_node(merge).add_node(collect).add_edge("merge", "collect")
    graph = (
        builder.add_conditional_edges(START, spread)
        .add_conditional_edges("collect", spread)
        .compile()
    )

    async def fold(row):
        return (await graph.ainvoke({"row": row}, {"max_concurrency": concurrency}))["row"][0]

    return fold


def with_docetl(url, fan_in, concurrency):
    import docetl

    docetl.default_model, docetl.bypass_cache = f"openai/{MODEL}", True

    def prompt(parts, first=""):
        return f"{INSTRUCTIONS}\n{first}{{% for n in {parts} %}}{{{{ n.text }}}}\n{{% endfor %}}"

    async def fold(row):
        frame = docetl.from_list([{"text": text} for text in row]).reduce(
            reduce_key="_all",
            prompt=prompt("inputs"),
            fold_prompt=prompt("inputs", "{{ output.text }}\n"),
            merge_prompt=prompt("outputs"),
            fold_batch_size=fan_in,
            merge_batch_size=fan_in,
            # Its own guesses of these plan more folds than there are batches, and send empty ones.
            fold_time=1.0001,
            merge_time=math.log(fan_in),
            output={"schema": {"text": "string"}},
            litellm_completion_kwargs={"api_base": url, "api_key": KEY},
        )
        return (await asyncio.to_thread(frame.collect, max_threads=concurrency))[0]["text"]

    return fold


def ours_litellm(url, fan_in, concurrency):
    return _ours(litellm_model(url), fan_in, concurrency)


def ours_server(url, fan_in, concurrency):
    return _ours(server_model(url), fan_in, concurrency)


def _ours(model, fan_in, concurrency):
    import combinators
    from agent_turn import scope

    merge = combinators.combiner(note_type(), instructions=INSTRUCTIONS, model=model)

    async def fold(row):
        with scope(concurrency=concurrency):
            parts = [{"text": text} for text in row]
            return (await combinators.fold(parts, merge, fan_in=fan_in)).text

    return fold
