"""The connection to PostgreSQL, and the tables that stand beside those of DBOS."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from typing import Any

import sqlalchemy
from dbos import Serializer

from agent_turn import UsageError

FORMAT = 1
"""Of schema.sql and of the messages."""

APPLICATION = "agent-turn"
_LOCK = int.from_bytes(b"AgTn")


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
            address, isolation_level="AUTOCOMMIT", connect_args={"connect_timeout": 10}
        )
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    def query(self, statement: str, **values: Any) -> list[Any]:
        with self._connection() as connection:
            result = connection.exec_driver_sql(statement, values)
            return list(result) if result.returns_rows else []

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """One process at a time, in the whole cluster."""
        with self._connection() as connection:
            connection.exec_driver_sql(f"SELECT pg_advisory_lock({_LOCK})")
            try:
                yield
            finally:
                connection.exec_driver_sql(f"SELECT pg_advisory_unlock({_LOCK})")

    def close(self) -> None:
        self._engine.dispose()

    def _prepare(self) -> None:
        with self.exclusive():
            if not self.query("SELECT to_regclass('agent_turn.format')")[0][0]:
                self.query(files(__package__).joinpath("schema.sql").read_text("utf-8"))
        if (version := self.query("SELECT version FROM agent_turn.format")[0][0]) != FORMAT:
            raise UsageError(
                f"The cluster's database has format {version}, and this version of agent-turn "
                f"reads {FORMAT}. Upgrade agent-turn."
            )

    @contextmanager
    def _connection(self) -> Iterator[sqlalchemy.Connection]:
        try:
            with self._engine.connect() as connection:
                yield connection
        except sqlalchemy.exc.DBAPIError as error:
            cause = str(error.orig).partition("\n")[0]
            raise UsageError(f"The cluster's database cannot be used: {cause}.") from error
