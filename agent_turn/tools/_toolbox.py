"""Running the calls of one reply: side by side, with exactly one result for each."""

import asyncio
import inspect
import json
from collections.abc import Callable, Iterable, Sequence

from pydantic import ValidationError

from agent_turn._data import to_data
from agent_turn._errors import LimitExceeded, ProviderError, UsageError, explain
from agent_turn._media import Attached
from agent_turn._run import spans
from agent_turn._run.run import Run
from agent_turn._threads import in_thread
from agent_turn.models._prompt import Part, ToolCall, text_of, with_media
from agent_turn.models._protocol import ToolSpec
from agent_turn.tools._function import FunctionTool
from agent_turn.tools._tool import Tool

CONCURRENT_CALLS = 8
RESULT_BYTES = 50 * 1024

_TOO_EARLY = "This answer was not taken, as it came before the results of your other calls."


class ToolError(Exception):
    """A call that cannot be carried out. The model reads the message."""


class Toolbox:
    """A turn's tools. The model reads a failed call's error, unless no other call could mend it.

    If the turn is cancelled, async calls are cancelled and awaited, and calls that have not begun
    never do. A plain function runs in a thread of its own, which cannot be stopped: its result is
    dropped, and the process waits for it at exit.
    """

    def __init__(
        self, functions: Iterable[Callable[..., object] | Tool], output_tool: str, timeout: float
    ) -> None:
        self._output_tool, self._timeout = output_tool, timeout
        self._tools: dict[str, FunctionTool | Tool] = {}
        for given in functions:
            tool = given if isinstance(given, Tool) else FunctionTool(given)
            if tool.name in (*self._tools, output_tool):
                raise UsageError(
                    f"Two tools are named {tool.name}, counting the output tool and those that "
                    "cwd= and skills= add. Rename one, or give mcp_tools a prefix=."
                )
            self._tools[tool.name] = tool

    def specs(self) -> list[ToolSpec]:
        return [tool.spec for tool in self._tools.values()]

    async def run(self, calls: Sequence[ToolCall]) -> list[tuple[Part, ...]]:
        """The results, in order. An error that ends the turn first cancels the other calls."""
        slots = asyncio.Semaphore(CONCURRENT_CALLS)
        try:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(self._result(call, slots)) for call in calls]
        except BaseExceptionGroup as errors:
            first = errors.exceptions[0]
            raise first from first.__cause__
        return [task.result() for task in tasks]

    async def _result(self, call: ToolCall, slots: asyncio.Semaphore) -> tuple[Part, ...]:
        if call.name == self._output_tool:
            return (_TOO_EARLY,)
        if not (tool := self._tools.get(call.name)):
            names = ", ".join((*self._tools, self._output_tool))
            return (f"Error: There is no tool {call.name[:100]!r}. The tools are: {names}.",)
        try:
            async with slots:
                with spans.of_tool(call) as record:
                    parts = _parts(await self._call(tool, call.arguments))
                    record(text_of(parts))
                    return parts
        except ToolError as error:
            return (cut(f"Error: {error}"),)
        except (Exception, SystemExit) as error:  # SystemExit would stop the event loop.
            if fatal := _fatal(error):
                raise fatal from fatal.__cause__
            # Pydantic's own message quotes the rejected data, hidden fields and all.
            said = explain(error) if isinstance(error, ValidationError) else error
            return (cut(f"Error: {type(error).__name__}: {said}"),)

    async def _call(self, tool: FunctionTool | Tool, arguments: str) -> object:
        try:
            call = tool.bind(arguments)
        except ValueError as error:
            raise ToolError(f"The arguments are not valid: {explain(error)}") from error
        try:
            async with asyncio.timeout(self._timeout) as clock:
                value = call() if tool.is_async else await in_thread(call)
                while inspect.isawaitable(value):
                    if isinstance(value, Run):  # It may queue for long, and has its own timeouts.
                        clock.reschedule(None)
                    value = await value
                return value
        except TimeoutError:
            if not clock.expired():
                raise
            raise ToolError(f"{tool.name} did not finish within {self._timeout:g} s.") from None


def cut(text: str, most: int = RESULT_BYTES) -> str:
    """`text` as valid Unicode, or its first `most` bytes and a line that says so."""
    data = text.encode(errors="replace")
    kept = data[:most].decode(errors="ignore")
    return kept if len(data) <= most else f"{kept}\n[Cut after {most} of {len(data)} bytes.]"


def _parts(value: object) -> tuple[Part, ...]:
    # Some providers refuse an empty result, so an empty string goes as JSON too.
    if isinstance(value, str) and value.strip():
        return with_media(cut(value), value)
    data = to_data(value)
    if isinstance(data, Attached):
        return (data.media,)
    *media, text = with_media(json.dumps(data, ensure_ascii=False), data)
    return (*media, cut(str(text)))


def _fatal(error: BaseException) -> BaseException | None:
    """The error, or the one in its group, that no other call by the model could mend."""
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, map(_fatal, error.exceptions)), None)
    if isinstance(error, ProviderError):
        return error if error.fatal else None
    return error if isinstance(error, LimitExceeded | UsageError) else None
