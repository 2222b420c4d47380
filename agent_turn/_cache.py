"""The cache's file: replies as JSON in SQLite, under the hash of their request."""

import json
import os
import sqlite3
import threading
import weakref
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Literal, Protocol, TypeAlias

from agent_turn._errors import UsageError
from agent_turn.models._protocol import Reply, ToolCall

FORMAT = 1
"""SQLite's user_version. It covers the table, the JSON of a reply and how a key is computed."""

_APPLICATION = int.from_bytes(b"AgTn")
_TABLE = "CREATE TABLE IF NOT EXISTS replies (key BLOB PRIMARY KEY, reply TEXT NOT NULL)"
_BUSY_SECONDS = 30


class Store(Protocol):
    """Where a cache keeps its replies."""

    in_flight: dict[bytes, Future[Reply | None]]

    def held(self) -> AbstractContextManager[object]:
        """Entered for the length of each block that uses the store."""

    def get(self, key: bytes) -> Reply | None: ...

    def put(self, replies: Mapping[bytes, Reply]) -> None: ...

    def forget(self, keys: Collection[bytes]) -> None: ...


class Cache:
    """Stores the replies of turns that succeeded. Several processes may share one file.

    With `mode="replay"` the file is only read, and a request that is not in it raises.
    """

    def __init__(
        self, path: str | os.PathLike[str], mode: Literal["record", "replay"] = "record"
    ) -> None:
        if mode not in ("record", "replay"):
            raise UsageError(f'A cache\'s mode is "record" or "replay", not {mode!r}.')
        self.path = Path(path).expanduser().absolute()
        self.mode = mode
        self._file = _open(self.path, mode == "record")

    def __repr__(self) -> str:
        return f"Cache({str(self.path)!r}, mode={self.mode!r})"

    @property
    def store(self) -> Store:
        if self._file.pid != os.getpid():  # SQLite's connections do not survive a fork.
            self._file = _open(self.path, self.mode == "record")
        return self._file


CacheOption: TypeAlias = Cache | str | os.PathLike[str] | Literal[False] | None
"""A cache or its path; False for none; None for that of the enclosing scope."""


def as_cache(option: CacheOption, inherited: Cache | None) -> Cache | None:
    if option is None or option is False:
        return inherited if option is None else None
    if not isinstance(option, Cache | str | os.PathLike):
        raise UsageError(f"cache must be a path, a Cache or False, not {option!r}.")
    return option if isinstance(option, Cache) else Cache(option)


class CacheFile:
    """One connection, which all of a process's threads share. It opens whenever it is needed."""

    def __init__(self, path: Path, writable: bool) -> None:
        self.path, self.pid = path, os.getpid()
        self.in_flight: dict[bytes, Future[Reply | None]] = {}
        self._writable = writable
        self._db: sqlite3.Connection | None = None
        self._blocks = 0
        self._lock = threading.Lock()
        with self._connected():  # So that a file that cannot be used is refused at once.
            pass

    @contextmanager
    def held(self) -> Iterator[None]:
        """Close after the last such block, which moves SQLite's log into the file itself."""
        with self._lock:
            self._blocks += 1
        try:
            yield
        finally:
            with self._lock:
                self._blocks -= 1
                if self._db and not self._blocks:
                    self._close()
                    self._db = None

    def get(self, key: bytes) -> Reply | None:
        with self._connected() as db:
            row = db.execute("SELECT reply FROM replies WHERE key = ?", (key,)).fetchone()
            return decode_reply(row[0]) if row else None

    def put(self, replies: Mapping[bytes, Reply]) -> None:
        rows = [(key, encode_reply(reply)) for key, reply in replies.items()]
        with self._connected() as db, _transaction(db):
            db.executemany("INSERT OR REPLACE INTO replies VALUES (?, ?)", rows)

    def forget(self, keys: Collection[bytes]) -> None:
        with self._connected() as db, _transaction(db):
            db.executemany("DELETE FROM replies WHERE key = ?", [(key,) for key in keys])

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock:
                if not self._db:
                    self._db = _connect(self.path, self._writable)
                    self._close = weakref.finalize(self, _close, self._db, self.pid)
                yield self._db
        except (sqlite3.OperationalError, OSError) as error:
            raise UsageError(f"The cache {self.path} cannot be used: {error}.") from error
        except (sqlite3.DatabaseError, ValueError, KeyError, TypeError) as error:
            raise UsageError(
                f"{self.path} is damaged or is not a cache ({error}). It was left as it is: "
                "move it away, or name another file."
            ) from error


def _connect(path: Path, writable: bool) -> sqlite3.Connection:
    if path.stat().st_size == 1:  # SQLite would take it for empty, and overwrite it.
        raise ValueError("it is one byte long")
    address = f"{path.as_uri()}?mode=rw"
    db = sqlite3.connect(
        address, timeout=_BUSY_SECONDS, uri=True, isolation_level=None, check_same_thread=False
    )
    with ExitStack() as on_failure:
        on_failure.callback(db.close)
        if _is_new(db, path):
            if not writable:
                raise UsageError(f"There is nothing to replay in {path}. Record it first.")
            path.chmod(0o600)  # It may have been made empty by something else, such as mktemp.
            with _transaction(db):
                db.execute(_TABLE)
                db.execute(f"PRAGMA application_id = {_APPLICATION}")
                db.execute(f"PRAGMA user_version = {FORMAT}")
        if writable:
            with suppress(sqlite3.OperationalError):  # Another process is doing the same.
                db.execute("PRAGMA journal_mode = WAL")
            db.execute("PRAGMA synchronous = NORMAL")
        on_failure.pop_all()
    return db


def _is_new(db: sqlite3.Connection, path: Path) -> bool:
    """Whether the database is empty. Raises if it holds anything that this version cannot use."""
    application, version, tables = db.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if application != _APPLICATION and (application or version or tables):
        raise UsageError(f"{path} is a database, but not a cache. Name another file.")
    if version > FORMAT:
        raise UsageError(
            f"The cache {path} has format {version}, and this version of agent-turn reads up to "
            f"{FORMAT}. Upgrade, or name another file."
        )
    return not application


def _transaction(db: sqlite3.Connection) -> sqlite3.Connection:
    db.execute("BEGIN IMMEDIATE")
    return db


_files: weakref.WeakValueDictionary[object, CacheFile] = weakref.WeakValueDictionary()
_opening = threading.Lock()
_inherited: list[sqlite3.Connection] = []


def _open(path: Path, writable: bool) -> CacheFile:
    try:
        if writable:
            path.parent.mkdir(parents=True, exist_ok=True)
            # Never open an existing file: closing it would drop this process's SQLite locks.
            with suppress(FileExistsError):
                path.touch(0o600, exist_ok=False)
        found = path.stat()
    except OSError as error:
        raise UsageError(f"The cache {path} cannot be opened: {error.strerror}.") from error
    key = os.getpid(), path, found.st_ino, writable
    with _opening:
        return _files.get(key) or _files.setdefault(key, CacheFile(path, writable))


def _close(db: sqlite3.Connection, pid: int) -> None:
    if pid == os.getpid():
        db.close()
    else:  # Closing a parent's connection in a forked child would drop the child's own locks.
        _inherited.append(db)


def encode_reply(reply: Reply) -> str:
    calls = [[call.name, call.arguments, call.id] for call in reply.calls]
    return json.dumps(
        {"calls": calls, "text": reply.text, "finish": reply.finish, "replay": reply.replay}
    )


def decode_reply(text: str) -> Reply:
    data = json.loads(text)
    calls = tuple(ToolCall(*call) for call in data["calls"])
    return Reply(calls, data["text"], data["finish"], replay=data["replay"])
