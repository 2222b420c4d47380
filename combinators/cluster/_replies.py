"""One run's replies, as every worker shares them."""

from collections.abc import Collection, Mapping
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext

from agent_turn import Cache, Reply
from agent_turn._run.cache import Store, decode_reply, encode_reply
from combinators.cluster._database import Database


class RunReplies(Cache):
    """A cache that is its own store, so that no finished request is paid for again."""

    def __init__(self, database: Database, run: str) -> None:
        self.mode, self._database, self._run = "record", database, run
        self.in_flight: dict[bytes, Future[Reply | None]] = {}

    def __repr__(self) -> str:
        return f"RunReplies({self._run!r})"

    @property
    def store(self) -> Store:
        return self

    def held(self) -> AbstractContextManager[object]:
        return nullcontext()

    def get(self, key: bytes) -> Reply | None:
        rows = self._database.query(
            "SELECT reply FROM agent_turn.replies WHERE run = %(run)s AND key = %(key)s",
            run=self._run,
            key=key,
        )
        return decode_reply(rows[0].reply) if rows else None

    def put(self, replies: Mapping[bytes, Reply]) -> None:
        self._database.query(
            "INSERT INTO agent_turn.replies"
            " SELECT %(run)s, * FROM unnest(%(keys)s::bytea[], %(replies)s::text[])"
            " ON CONFLICT DO NOTHING",
            run=self._run,
            keys=list(replies),
            replies=list(map(encode_reply, replies.values())),
        )

    def forget(self, keys: Collection[bytes]) -> None:
        self._database.query(
            "DELETE FROM agent_turn.replies WHERE run = %(run)s AND key = ANY(%(keys)s)",
            run=self._run,
            keys=list(keys),
        )
