"""A turn's options, their defaults and their checks."""

import inspect
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypedDict, get_args

from agent_turn._errors import UsageError, require_count
from agent_turn._run.cache import CacheOption
from agent_turn._run.progress import Listener
from agent_turn.models._protocol import Model, Reasoning
from agent_turn.tools._files.folder import Folder, SkillsOption
from agent_turn.tools._output import check_tool_name
from agent_turn.tools._tool import Tool


class TurnOptions(TypedDict, total=False):
    """The keyword options of a `Turn`, which everything built on turns accepts too."""

    model: Model | str | None
    """A model or its name. By default the scope's, and then $AGENT_TURN_MODEL."""
    name: str | None
    """Names the turn's span, and the turn as a tool. By default the output type's name."""
    output_tool: str
    """The name of the tool that carries the answer. By default "answer"."""
    tools: Sequence[Callable[..., object] | Tool]
    """Typed functions, other turns or `Tool`s that the model may call before it answers."""
    cwd: str | os.PathLike[str] | Folder | None
    """A folder that the model may read and search, but not change."""
    skills: SkillsOption
    """Folders of instructions that the model reads when it needs them."""
    compact: bool | int
    """Whether notes replace earlier steps and turns as the context fills, as by default.
    A number, at least 1,000, is the size of prompt in tokens above which they do."""
    max_steps: int
    """How many replies may call tools before the model is asked for its answer. By default 20."""
    reasks: int
    """How often a wrong answer goes back to the model with what was wrong. By default 2."""
    retries: int | None
    """How often a request is sent again after a transient error. By default 4, and a combinator
    or workflow then also waits out an outage."""
    max_output_tokens: int | None
    """The most that the model may write in one reply. An answer cut off there is an error."""
    timeout: float
    """Seconds for one request or tool call, without any wait under limits. By default 300."""
    reasoning: Reasoning | None
    """How much the model thinks, from "off" to "xhigh". By default the provider decides."""
    stream: bool
    """Whether `snapshot().partial` shows the answer as it arrives. By default it does not."""
    cache: CacheOption
    """A `Cache` or its path, or False for none. By default the scope's."""
    on_event: Listener | None
    """Is called with each new snapshot of the run, as by `run.subscribe`."""


@dataclass(frozen=True)
class Settings:
    """TurnOptions, checked and with the defaults filled in."""

    model: Model | str | None = None
    name: str | None = None
    output_tool: str = "answer"
    tools: Sequence[Callable[..., object] | Tool] = ()
    cwd: str | os.PathLike[str] | Folder | None = None
    skills: SkillsOption = ()
    compact: bool | int = True
    max_steps: int = 20
    reasks: int = 2
    retries: int | None = None
    max_output_tokens: int | None = None
    timeout: float = 300.0
    reasoning: Reasoning | None = None
    stream: bool = False
    cache: CacheOption = None
    on_event: Listener | None = None

    @classmethod
    def of(cls, options: TurnOptions) -> "Settings":
        if unknown := sorted(options.keys() - TurnOptions.__annotations__.keys()):
            known = ", ".join(TurnOptions.__annotations__)
            raise UsageError(f"There is no option {unknown[0]}. The options are: {known}.")
        return cls(**options)

    def __post_init__(self) -> None:
        check_tool_name(self.output_tool)
        if inspect.iscoroutine(self.tools):
            raise UsageError("tools is a coroutine. Await it, as in tools=await mcp_tools(client).")
        if isinstance(self.tools, str) or not isinstance(self.tools, Sequence):
            kind = type(self.tools).__name__
            raise UsageError(f"tools must be a list of functions, not a {kind}.")
        if not isinstance(self.compact, bool):
            require_count("compact, if not True or False,", self.compact, 1000)
        require_count("max_steps", self.max_steps, 1)
        require_count("reasks", self.reasks, 0)
        if self.retries is not None:
            require_count("retries", self.retries, 0)
        if self.max_output_tokens is not None:
            require_count("max_output_tokens", self.max_output_tokens, 1)
        if self.reasoning not in (None, *get_args(Reasoning)):
            levels = ", ".join(get_args(Reasoning))
            raise UsageError(f"reasoning must be one of {levels}, not {self.reasoning!r}.")
        if not isinstance(self.timeout, int | float) or not self.timeout > 0:
            raise UsageError(f"timeout must be a positive number of seconds, not {self.timeout!r}.")
