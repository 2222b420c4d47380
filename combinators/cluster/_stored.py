"""One run as the database holds it: its row, and its workflows in DBOS."""

import time
import uuid
from functools import cached_property, partial
from typing import Any

from dbos import DBOSClient

from agent_turn import UsageError
from agent_turn._run.limits import Limits
from combinators.cluster._database import APPLICATION, FORMAT, LEASE, Database, JsonOnly
from combinators.cluster._jobs import WORKFLOW
from combinators.cluster._messages import ADMITTED, Unit

_STOP_SECONDS = 10
_OURS = "id = %(run)s AND coordinator = %(me)s"
_LIVE_WORKERS = "FROM agent_turn.workers WHERE alive_until > now()"


class StoredRun:
    """Every method blocks."""

    def __init__(self, url: str, id: str) -> None:
        self._url, self.id, self._database = url, id, Database(url)
        self._query = partial(self._database.query, run=id, me=uuid.uuid4().hex)

    @cached_property
    def _client(self) -> DBOSClient:
        return DBOSClient(
            system_database_url=self._url,
            serializer=JsonOnly(),
            application_name=APPLICATION,
            retry_connection_errors=False,
        )

    def attach(self, fingerprint: str, traceparent: str, limits: Limits) -> str:
        """Create the run, or take it over from its last coordinator. Returns its trace.

        Units under way end if their claims do not count what `limits` counts.
        """
        rows = self._query(
            f"""
            INSERT INTO agent_turn.runs AS r
                (id, fingerprint, traceparent, coordinator, alive_until, counts_cost, counts_tokens)
            VALUES
                (%(run)s, %(fingerprint)s, %(traceparent)s, %(me)s, {LEASE}, %(cost)s, %(tokens)s)
            ON CONFLICT (id) DO UPDATE SET
                attempt = r.attempt
                    + ((r.counts_cost, r.counts_tokens) <> (%(cost)s, %(tokens)s))::int,
                coordinator = %(me)s, counts_cost = %(cost)s, counts_tokens = %(tokens)s
            WHERE r.fingerprint = excluded.fingerprint
            RETURNING traceparent
            """,
            fingerprint=fingerprint,
            traceparent=traceparent,
            cost=limits.counts_cost,
            tokens=limits.counts_tokens,
        )
        if not rows:
            raise UsageError(
                f"Run {self.id} was started with other items or options. Pass the same ones to "
                "reattach, or choose a new run id."
            )
        return str(rows[0].traceparent)

    def take_over(self) -> None:
        self._query("UPDATE agent_turn.runs SET coordinator = %(me)s WHERE id = %(run)s")

    def renew(self) -> Any:
        """Show the workers that the coordinator lives. Returns the run's row."""
        renew = f"UPDATE agent_turn.runs SET alive_until = {LEASE} WHERE {_OURS} RETURNING *"
        if rows := self._query(renew):
            return rows[0]
        raise UsageError(f"Run {self.id} was taken over by another coordinator, or purged.")

    def live_workers(self) -> dict[str, str | None]:
        """The queue of each, by its name."""
        return dict(self._query(f"SELECT name, queue {_LIVE_WORKERS}"))

    def requests(self) -> list[Any]:
        return self._query(
            f"SELECT *, worker IS NULL OR worker NOT IN (SELECT name {_LIVE_WORKERS}) AS has_ended"
            " FROM agent_turn.requests WHERE run = %(run)s ORDER BY asked"
        )

    def has_requests_in_flight(self) -> bool:
        return any(row.answer == ADMITTED and not row.has_ended for row in self.requests())

    def answer(self, answers: dict[str, str]) -> None:
        self._query(
            f"""
            WITH answered AS (
                UPDATE agent_turn.requests AS r
                SET answer = a.answer, reserved = cost * (a.answer = %(admitted)s)::int
                FROM unnest(%(ids)s::text[], %(answers)s::text[]) AS a (id, answer)
                WHERE r.id = a.id AND r.answer IS NULL AND worker IS NOT NULL
                    AND run = (SELECT id FROM agent_turn.runs WHERE {_OURS} FOR NO KEY UPDATE)
                RETURNING r.answer, reserved
            )
            UPDATE agent_turn.runs SET (requests, spent) = (
                SELECT requests + count(*), spent + coalesce(sum(reserved), 0)
                FROM answered WHERE answer = %(admitted)s
            ) WHERE id = %(run)s
            """,
            ids=list(answers),
            answers=list(answers.values()),
            admitted=ADMITTED,
        )

    def forget(self, requests: list[str]) -> None:
        self._query("DELETE FROM agent_turn.requests WHERE id = ANY(%(ids)s)", ids=requests)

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

    def taken(self, ids: list[str]) -> Any:
        """The status of each of these units that has left the queue."""
        left = ["PENDING", "SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]
        return self._dbos("list_workflows", workflow_ids=ids, status=left, load_input=False)

    def requeue(self, queue: str, id: str) -> None:
        self._dbos("resume_workflows", [id], queue_name=queue)

    def delete(self, ids: list[str]) -> None:
        self._dbos("delete_workflows", ids)

    def stop(self) -> None:
        """No more requests are admitted, and those in flight end, unless the run is another's."""
        end_attempt = f"UPDATE agent_turn.runs SET attempt = attempt + 1 WHERE {_OURS} RETURNING id"
        if not self._query(end_attempt):
            return
        if ids := self._workflows(status=["ENQUEUED", "PENDING"]):
            self._dbos("cancel_workflows", ids)
        give_up = time.monotonic() + _STOP_SECONDS
        while time.monotonic() < give_up and not all(row.has_ended for row in self.requests()):
            time.sleep(0.05)

    def purge(self) -> None:
        if ids := self._workflows():
            self.delete(ids)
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
