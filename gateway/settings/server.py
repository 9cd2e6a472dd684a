"""The settings of the gateway itself: its server, stores, admins and health."""

from typing import Annotated

from msgspec import Meta, field

from gateway.settings.sections import Count, Duration, Flag, Limit, ReadOnly, Secret, Section, Size, doc

MIB = 1024 * 1024


class ServerSettings(Section):
    host: Annotated[str, doc("Address to listen on.")] = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535), doc("Port to listen on.")] = 4000
    data_dir: Annotated[str, doc("Holds the journal, the SQLite records and the generated admin key.")] = "./data"
    workers: Annotated[Count, doc("Processes. More than one needs `store.redis`.")] = 1
    open: Annotated[bool, doc("Serve without keys again after the last agent key is removed.")] = False
    watch: Annotated[Flag, doc("Reload this file when it changes. Once on, only `false` or a restart ends it.")] = None
    metrics_key: Annotated[Secret | None, doc("A key that reads `/metrics` and nothing else.")] = None
    max_in_flight: Annotated[Count, doc("Calls in one process past which it answers 503.")] = 10_000
    max_body_bytes: Annotated[Size, doc("Request bodies in one process past which callers wait.")] = 384 * MIB
    max_keyless_connections: Annotated[Count, doc("Connections to one process that have shown no key.")] = 1024
    grace: Annotated[Duration, doc("How long calls may finish after `SIGTERM`.")] = 60.0
    caller_timeout: Annotated[Limit, doc("How long a caller may take to send, or may leave a reply unread.")] = 30.0
    idle_connection: Annotated[Limit, doc("How long a connection may stay without a whole request on it.")] = 75.0


class TableSizes(Section):
    replies: Annotated[Size, doc("Replies kept for `Idempotency-Key`.")] = 128 * MIB
    cached_replies: Annotated[Size, doc("Replies kept by `reply_cache`.")] = 128 * MIB
    claims: Annotated[Size, doc("Digests of the `Idempotency-Key`s that were answered.")] = 64 * MIB
    conversations: Annotated[Size, doc("Where each conversation stands.")] = 64 * MIB
    items: Annotated[Size, doc("Copies of output items, for `item_reference`.")] = 64 * MIB
    captures: Annotated[Size, doc("Captured content in the database, compressed.")] = 2048 * MIB
    waiting_captures: Annotated[Size, doc("Captured content that is not yet stored, in one process.")] = 128 * MIB
    last_requests: Annotated[Size, doc("Each conversation's latest request, for outcomes.")] = 16 * MIB
    provider_ids: Annotated[Count, doc("Ids whose owner one process knows without asking the database.")] = 50_000
    traces: Annotated[Count, doc("Traces that wait for the database, in one process.")] = 20_000
    runs: Annotated[Count, doc("Rows that wait for the database, such as for outcomes, in one process.")] = 20_000
    tool_lists: Annotated[Count, doc("Lists of tools that one process keeps parsed.")] = 256
    histories: Annotated[
        Size,
        doc("Histories that agents send again, kept parsed for 5 minutes in one process."),
    ] = 64 * MIB
    schemas: Annotated[Count, doc("Schemas that one process keeps compiled.")] = 256


class StoreSettings(Section):
    redis: Annotated[Secret | None, doc("URL of the Redis that workers and nodes share.")] = None
    postgres: Annotated[Secret | None, doc("URL of the PostgreSQL that takes the place of SQLite.")] = None
    trace_retention: Annotated[Limit, doc("How long traces are kept. Spend is kept for good.")] = 30 * 86400.0
    sizes: Annotated[TableSizes, doc("The bounds of the tables that tenants share.")] = field(
        default_factory=TableSizes
    )

    @property
    def is_shared(self) -> bool:
        """Whether other workers or nodes may be using the same stores."""
        return bool(self.redis or self.postgres)


class AdminSettings(Section):
    key: Annotated[Secret, doc("The admin's Bearer key.")]
    tenant: Annotated[str | None, doc("Confines the admin to this tenant.")] = None
    read_only: ReadOnly = False


class HealthSettings(Section):
    slow: Annotated[Limit, doc("Median time to first content past which a model is skipped.")] = 45.0
    min_cooldown: Annotated[Limit, doc("Shortest wait before a skipped model gets a trial call.")] = 5.0
    max_cooldown: Annotated[Limit, doc("Longest wait before a skipped model gets a trial call.")] = 600.0
