"""A new database of either kind, and its size on disk."""

import os
import secrets
import sqlite3
from contextlib import closing

from .broker import Broker
from .system import run

KINDS = ("SQLite", "PostgreSQL")


def new_database(kind: str) -> str | None:
    """What `setup --database` takes. SQLite needs nothing."""
    if kind == "SQLite":
        return None
    server, name = os.environ["SKILLKEY_TEST_POSTGRES"], f"bench_{secrets.token_hex(4)}"
    run(["psql", server, "--command", f"CREATE DATABASE {name}"])
    return f"{server.rpartition('/')[0]}/{name}"


def bytes_stored(broker: Broker, database: str | None) -> int:
    """Tables and indexes, without the write-ahead log."""
    if database:
        return int(run(["psql", database, "-Atc", "SELECT pg_database_size(current_database())"]))
    file = broker.folder / "state/skillkey.db"
    with closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True)) as connection:
        query = "SELECT page_count * page_size FROM pragma_page_count(), pragma_page_size()"
        return int(connection.execute(query).fetchone()[0])
