"""Cluster: where `fold(..., on=)` runs."""

from contextlib import closing
from functools import partial
from importlib.util import find_spec
from typing import Any

from agent_turn import Run, UsageError, workflow
from agent_turn.extend import Listener, require_count
from combinators._crossing.user_code import load
from combinators._crossing.values import require_safe
from combinators._engine.folding import Folding
from combinators.cluster._jobs import JobsFile
from combinators.cluster._submission import Submission


class Cluster:
    """Workers that share the PostgreSQL database at `url`.

    With a `run_id`, running the same fold again reattaches to it, and it is kept until `purge`.
    A worker takes a subtree of about `unit` items at a time. With no worker for `patience`
    seconds, the fold raises.
    """

    def __init__(
        self, url: str, *, run_id: str | None = None, unit: int = 64, patience: float = 300
    ) -> None:
        require_usable(url)
        require_count("unit", unit, 2)
        if not (isinstance(patience, int | float) and patience >= 0):
            raise UsageError(f"patience must be a number of seconds, 0 or more, not {patience!r}.")
        if run_id is not None:
            require_safe("run id", run_id)
        self._url, self._run_id, self._unit, self._patience = url, run_id, unit, patience

    def purge(self) -> None:
        """Stop the run with this `run_id`, and delete all that the database holds of it."""
        from combinators.cluster._stored import StoredRun

        if self._run_id is None:
            raise UsageError("Only a run with a run_id is kept, so there is nothing to purge.")
        with closing(StoredRun(self._url, self._run_id)) as stored:
            stored.take_over()
            stored.stop()
            stored.purge()

    # The rest serves fold.

    def load(self, combine: str, leaf: str | None) -> tuple[Any, Any]:
        JobsFile.named_in(combine, leaf)
        return load(combine), leaf and load(leaf)

    def run(
        self, folding: Folding, combine: str, leaf: str | None, name: str, on_event: Listener | None
    ) -> Run[Any]:
        from combinators.cluster._coordinator import coordinate

        submission = Submission(folding, combine, leaf, name, self._unit)
        body = partial(coordinate, submission, self._url, self._run_id, self._patience)
        return workflow(name, body, plan=folding.plan, on_event=on_event, span=False)


def require_usable(url: object) -> None:
    if not isinstance(url, str) or not url.startswith(("postgresql://", "postgresql+psycopg://")):
        raise UsageError("Name the database as in postgresql://user@host/name.")
    if not find_spec("dbos"):
        raise UsageError("A cluster needs the cluster extra, agent-turn[cluster].")
