"""One run as the database holds it: its row, and its workflows in DBOS."""

import time
from dataclasses import asdict
from functools import cached_property, partial
from typing import Any

from dbos import DBOSClient

from agent_turn import UsageError
from agent_turn.extend import Allowance
from combinators.cluster._database import APPLICATION, FORMAT, Database, JsonOnly
from combinators.cluster._jobs import WORKFLOW
from combinators.cluster._messages import Unit

_STOP_SECONDS = 10
_ENDED = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]


class StoredRun:
    """Every method blocks."""

    def __init__(self, url: str, id: str) -> None:
        self._url, self.id, self._database = url, id, Database(url)
        self._query = partial(self._database.query, run=id)

    @cached_property
    def _client(self) -> DBOSClient:
        return DBOSClient(
            system_database_url=self._url,
            serializer=JsonOnly(),
            application_name=APPLICATION,
            retry_connection_errors=False,
        )

    def attach(self, fingerprint: str, traceparent: str, allowance: Allowance) -> str:
        """Create the run or find it again, and set its limits. Returns its trace."""
        rows = self._query(
            """
            INSERT INTO agent_turn.runs AS r
                (id, fingerprint, traceparent, concurrency, rpm, tpm, max_requests, max_cost)
            VALUES (%(run)s, %(fingerprint)s, %(traceparent)s,
                %(concurrency)s, %(rpm)s, %(tpm)s, %(max_requests)s, %(max_cost)s)
            ON CONFLICT (id) DO UPDATE SET (concurrency, rpm, tpm, max_requests, max_cost) = (
                excluded.concurrency, excluded.rpm, excluded.tpm,
                excluded.max_requests, excluded.max_cost
            ) WHERE r.fingerprint = excluded.fingerprint
            RETURNING traceparent
            """,
            fingerprint=fingerprint,
            traceparent=traceparent,
            **asdict(allowance),
        )
        if not rows:
            raise UsageError(
                f"Run {self.id} was started with other items or options. Pass the same ones to "
                "reattach, or choose a new run id."
            )
        return str(rows[0].traceparent)

    def row(self) -> Any:
        if rows := self._query("SELECT * FROM agent_turn.runs WHERE id = %(run)s"):
            return rows[0]
        raise UsageError(f"Run {self.id} was purged.")

    def has_workers(self, queue: str) -> bool:
        alive = "SELECT FROM agent_turn.workers WHERE queue = %(queue)s AND alive_until > now()"
        return bool(self._query(f"SELECT EXISTS ({alive})", queue=queue)[0][0])

    def enqueue(self, queue: str, id: str, unit: Unit) -> None:
        """Once only: an id that DBOS knows already is left as it is."""
        self._dbos(
            "enqueue",
            {
                "workflow_name": WORKFLOW,
                "queue_name": queue,
                "workflow_id": id,
                "app_version": str(FORMAT),
            },
            unit.model_dump_json(),
        )

    def ended(self, ids: list[str]) -> Any:
        return self._dbos("list_workflows", workflow_ids=ids, status=_ENDED, load_input=False)

    def stop(self) -> None:
        """No more requests are admitted, and those in flight end."""
        self._query("UPDATE agent_turn.runs SET attempt = attempt + 1 WHERE id = %(run)s")
        if ids := self._workflows(status=["ENQUEUED", "PENDING"]):
            self._dbos("cancel_workflows", ids)
        give_up = time.monotonic() + _STOP_SECONDS
        flying = "SELECT 1 FROM agent_turn.requests WHERE run = %(run)s AND worker IS NOT NULL"
        while self._query(flying) and time.monotonic() < give_up:
            time.sleep(0.05)

    def purge(self) -> None:
        if ids := self._workflows():
            self._dbos("delete_workflows", ids)
        self._query("DELETE FROM agent_turn.runs WHERE id = %(run)s")

    def close(self) -> None:
        if "_client" in vars(self):
            self._client.destroy()
        self._database.close()

    def _dbos(self, method: str, *args: Any, **options: Any) -> Any:
        return self._database.patiently(lambda: getattr(self._client, method)(*args, **options))

    def _workflows(self, **which: Any) -> list[str]:
        if not self._query("SELECT to_regclass('dbos.workflow_status')")[0][0]:
            return []  # No worker has ever started.
        found = self._dbos(
            "list_workflows",
            workflow_id_prefix=f"{self.id}/",
            load_input=False,
            load_output=False,
            **which,
        )
        return [each.workflow_id for each in found]
