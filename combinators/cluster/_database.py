"""The connection to PostgreSQL, and the tables that stand beside those of DBOS."""

import json
import logging
import math
import time
from collections.abc import Callable
from importlib.resources import files
from typing import Any, TypeVar

import sqlalchemy
from dbos import Serializer

from agent_turn import UsageError

T = TypeVar("T")

FORMAT = 1
"""The version of schema.sql and of the messages. The database holds it in `agent_turn.format`."""

APPLICATION = "agent-turn"
LEASE = "now() + interval '15 seconds'"
"""Until when a coordinator counts as alive, and so does everyone after an outage."""

_CONNECT_SECONDS = 10
_OUTAGE_SECONDS = 60
_LOCK = int.from_bytes(b"AgTn")

# schema.sql is format 1 as released. This column is added to it, and older programs ignore it.
_HAS_WRITES = """
SELECT 1 FROM pg_attribute
WHERE attrelid = 'agent_turn.runs'::regclass AND attname = 'cache_write_tokens'
"""
_ADD_WRITES = """
ALTER TABLE agent_turn.runs ADD COLUMN IF NOT EXISTS cache_write_tokens bigint NOT NULL DEFAULT 0
"""

log = logging.getLogger("agent_turn")


class JsonOnly(Serializer):
    """DBOS would pickle."""

    def serialize(self, data: Any) -> str:
        return json.dumps(data, default=repr)

    def deserialize(self, serialized_data: str) -> Any:
        return json.loads(serialized_data)

    def name(self) -> str:
        return "agent_turn_json"


class Database:
    def __init__(self, url: str) -> None:
        try:
            address = sqlalchemy.make_url(url).set(drivername="postgresql+psycopg")
        except (sqlalchemy.exc.ArgumentError, ValueError):
            raise UsageError("Name the database as in postgresql://user@host/name.") from None
        self._engine = sqlalchemy.create_engine(
            address,
            isolation_level="AUTOCOMMIT",
            connect_args={"connect_timeout": _CONNECT_SECONDS},
        )
        self._patience = 0
        self._away_since: float | None = None
        self.lost_calls = 0
        """How many have given up during an outage."""
        try:
            self._prepare()
            self._patience = _OUTAGE_SECONDS
        except BaseException:
            self.close()
            raise

    def query(self, statement: str, **values: Any) -> list[Any]:
        return self.patiently(lambda: self._execute(statement, values))

    def patiently(self, call: Callable[[], T]) -> T:
        """Ride out a restart of the database, once it has answered at all.

        Patience is for the outage, however many calls meet it.
        """
        give_up = math.inf
        while True:
            try:
                self._forgive()
                return call()
            except sqlalchemy.exc.DBAPIError as error:
                is_passing = isinstance(error, sqlalchemy.exc.OperationalError)
                if is_passing and give_up == math.inf:
                    give_up = self._outage_start() + self._patience
                if not is_passing or time.monotonic() >= give_up:
                    self.lost_calls += self._away_since is not None
                    cause = str(error.orig).partition("\n")[0]
                    raise UsageError(f"The cluster's database cannot be used: {cause}.") from error
            time.sleep(0.25)

    def close(self) -> None:
        self._engine.dispose()

    def _execute(self, statement: str, values: dict[str, Any]) -> list[Any]:
        with self._engine.connect() as connection:
            result = connection.exec_driver_sql(statement, values)
            return list(result) if result.returns_rows else []

    def _outage_start(self) -> float:
        if (since := self._away_since) is None:
            self._away_since = since = time.monotonic()
            if self._patience:
                log.warning("The cluster's database does not answer. Waiting for it.")
        return since

    def _forgive(self) -> None:
        """Nobody could show a sign of life during an outage, so that silence does not count."""
        if (since := self._away_since) is None:
            return
        for table in ("workers", "runs"):
            self._execute(
                f"UPDATE agent_turn.{table} SET alive_until = {LEASE} WHERE alive_until"
                f" BETWEEN now() - make_interval(secs => %(seconds)s) AND {LEASE}",
                {"seconds": time.monotonic() - since + _CONNECT_SECONDS},
            )
        self._away_since = None

    def _prepare(self) -> None:
        if not self.query("SELECT to_regclass('agent_turn.format')")[0][0]:
            schema = files(__package__).joinpath("schema.sql").read_text("utf-8")
            self.query(
                f"DO $$ BEGIN PERFORM pg_advisory_xact_lock({_LOCK}); {schema}"
                " EXCEPTION WHEN duplicate_schema THEN NULL; END $$"  # Another process was first.
            )
        if (version := self.query("SELECT version FROM agent_turn.format")[0][0]) != FORMAT:
            raise UsageError(
                f"The cluster's database has format {version}, and this version of agent-turn "
                f"reads {FORMAT}. Upgrade agent-turn."
            )
        if not self.query(_HAS_WRITES):  # Asked first, since even a needless ALTER locks the table.
            self.query(_ADD_WRITES)
