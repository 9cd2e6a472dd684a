"""Locks by which transactions of one kind take turns."""

from enum import IntEnum

from sqlalchemy import Connection


class Lock(IntEnum):
    """PostgreSQL advisory locks, with numbers that other users of the database are unlikely to pick."""

    MIGRATION = 0x6761746577617931
    QUALITY = 0x6761746577617932
    POLICY = 0x6761746577617933
    CONTENT = 0x6761746577617934
    ERASURE = 0x6761746577617935
    INCIDENTS = 0x6761746577617936
    SEARCH_INDEX = 0x6761746577617937
    KEYRING = 0x6761746577617938

    def take(self, connection: Connection) -> None:
        """Takes the lock until the transaction ends. In SQLite every write is alone already."""
        if connection.dialect.name == "postgresql":
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({self.value})")

    def share(self, connection: Connection) -> None:
        """Like `take`, but keeps out only those who `take` it."""
        if connection.dialect.name == "postgresql":
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock_shared({self.value})")

    def is_free(self, connection: Connection) -> bool:
        """Whether no other transaction in PostgreSQL has the lock."""
        return bool(connection.exec_driver_sql(f"SELECT pg_try_advisory_xact_lock({self.value})").scalar())
