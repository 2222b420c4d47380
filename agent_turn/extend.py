"""For writing a combinator: what `combinators` itself uses beyond the names in `agent_turn`."""

from agent_turn._data import adapter, check_input, everything, to_data, type_name
from agent_turn._errors import explain, require_count
from agent_turn._run.cache import Store, decode_reply, encode_reply
from agent_turn._run.journal import ELSEWHERE, TOP_LEVEL, Account, Entry, Label, Place, Tally
from agent_turn._run.limits import Claim, Ledger, Limits
from agent_turn._run.outage import Healths
from agent_turn._run.plan import guess_characters, plan_request
from agent_turn._run.progress import Listener, Progress
from agent_turn._run.run import account, progress
from agent_turn._run.scope import concurrency, rerun, scope_choices, scope_limits, under_ledger
from agent_turn._run.spans import continued_from, label_node, shared_trace, traceparent
from agent_turn._threads import signal
from agent_turn._turn.settings import Settings
from agent_turn.models._resolve import resolve_model

__all__ = [
    "ELSEWHERE",
    "TOP_LEVEL",
    "Account",
    "Claim",
    "Entry",
    "Healths",
    "Label",
    "Ledger",
    "Limits",
    "Listener",
    "Place",
    "Progress",
    "Settings",
    "Store",
    "Tally",
    "account",
    "adapter",
    "check_input",
    "concurrency",
    "continued_from",
    "decode_reply",
    "encode_reply",
    "everything",
    "explain",
    "guess_characters",
    "label_node",
    "plan_request",
    "progress",
    "require_count",
    "rerun",
    "resolve_model",
    "scope_choices",
    "scope_limits",
    "shared_trace",
    "signal",
    "to_data",
    "traceparent",
    "type_name",
    "under_ledger",
]
