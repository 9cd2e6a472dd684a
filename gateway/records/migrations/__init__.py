"""Brings a database to the current schema. A revision is named by the number that its file's name starts with."""

from pathlib import Path

from sqlalchemy import Connection, inspect, text

from gateway.core.errors import GatewayError
from gateway.records.locks import Lock
from gateway.records.schema import all_tables, metadata

_HERE = Path(__file__).parent


def migrate(connection: Connection) -> None:
    """Creates or upgrades the schema, inside the caller's write transaction."""
    if connection.dialect.name == "postgresql":
        connection.execute(text("SET LOCAL statement_timeout = 0"))  # a large table may take long
    Lock.MIGRATION.take(connection)
    known = sorted(path.name.partition("_")[0] for path in (_HERE / "versions").glob("[0-9]*.py"))
    current = None
    if inspect(connection).has_table("alembic_version"):
        current = connection.scalar(text("SELECT version_num FROM alembic_version"))
    if current == known[-1]:
        return
    if current is not None and current not in known:
        raise GatewayError(
            503,
            "records_too_new",
            f"The database has schema {current}, and this gateway knows only up to {known[-1]}. "
            "Upgrade the gateway, or give it another database.",
        )
    if current is None:
        _create(connection, known[-1])
    else:
        upgrade(connection)


def _create(connection: Connection, revision: str) -> None:
    """Creates the current schema. An empty database needs no history, nor the 10 MB that Alembic would keep."""
    metadata.create_all(connection, all_tables())
    connection.execute(text("CREATE TABLE alembic_version (version_num VARCHAR(32) NOT NULL PRIMARY KEY)"))
    connection.execute(text("INSERT INTO alembic_version VALUES (:revision)"), {"revision": revision})


def upgrade(connection: Connection, revision: str = "head") -> None:
    """Runs Alembic's migrations up to a revision."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_HERE).replace("%", "%%"))
    command.upgrade(config, revision)
