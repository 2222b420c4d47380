"""For writing a combinator: what `combinators` itself uses beyond the names in `agent_turn`."""

from agent_turn._errors import explain, require_count
from agent_turn._input import adapter, check_input, to_data, type_name
from agent_turn._plan import guess_characters, plan_request
from agent_turn._progress import Listener, Progress
from agent_turn._run import progress
from agent_turn._scope import concurrency, rerun
from agent_turn._settings import Settings
from agent_turn._spans import label_node
from agent_turn.models._resolve import resolve_model

__all__ = [
    "Listener",
    "Progress",
    "Settings",
    "adapter",
    "check_input",
    "concurrency",
    "explain",
    "guess_characters",
    "label_node",
    "plan_request",
    "progress",
    "require_count",
    "rerun",
    "resolve_model",
    "to_data",
    "type_name",
]
