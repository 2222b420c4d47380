"""Opening a cache's SQLite file, and refusing a file that is not one."""

import sqlite3
from contextlib import ExitStack, suppress
from pathlib import Path

from agent_turn._errors import UsageError

FORMAT = 1
"""SQLite's user_version. It covers the table, the JSON of a reply and how a key is computed."""

_APPLICATION = int.from_bytes(b"AgTn")
_TABLE = "CREATE TABLE IF NOT EXISTS replies (key BLOB PRIMARY KEY, reply TEXT NOT NULL)"


def connect(path: Path, writable: bool, patience: float) -> sqlite3.Connection:
    """Open a cache, and set it up if it is empty. It waits `patience` seconds for a lock."""
    if path.stat().st_size == 1:  # SQLite would take it for empty, and overwrite it.
        raise ValueError("it is one byte long")
    address = f"{path.as_uri()}?mode=rw"
    db = sqlite3.connect(
        address, timeout=patience, uri=True, isolation_level=None, check_same_thread=False
    )
    with ExitStack() as on_failure:
        on_failure.callback(db.close)
        if _is_new(db, path):
            if not writable:
                raise UsageError(f"There is nothing to replay in {path}. Record it first.")
            path.chmod(0o600)  # It may have been made empty by something else, such as mktemp.
            with transaction(db):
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


def transaction(db: sqlite3.Connection) -> sqlite3.Connection:
    db.execute("BEGIN IMMEDIATE")
    return db
