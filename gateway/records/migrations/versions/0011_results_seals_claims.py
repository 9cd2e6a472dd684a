"""Answered Idempotency-Keys, the sealed secrets that digests of names are keyed with, and attempts' results.

It only adds tables, so nodes of the release before go on storing their calls.
"""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Text

revision = "0011"
down_revision = "0010"

Name = Text().with_variant(Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table("seals", Column("secret_id", Name, primary_key=True), Column("sealed", Name, primary_key=True))
    op.create_table(
        "claims",
        Column("slot", Name, primary_key=True),
        Column("answered", Double, primary_key=True, index=True),
        *(Column(name, Name, nullable=False) for name in ("tenant", "fingerprint", "request_id")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "results",
        *(Column(name, Name, primary_key=True) for name in ("tenant", "role", "category", "model")),
        Column("result", BigInteger, primary_key=True),
        Column("attempts", BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
