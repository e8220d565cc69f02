"""The table `hermes_bridge_exchanges`: one row for each ask."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from typing import Any

import psycopg

from ..bus.records import AskRecord
from .conninfo import libpq_settings
from .sink import Outage, Record, Unwritable

_SECONDS = 20
_EPOCH = datetime.fromtimestamp(0, UTC)

_EXISTS = "SELECT to_regclass('hermes_bridge_exchanges') IS NOT NULL"
_MAY_CREATE = "SELECT has_schema_privilege(current_schema(), 'CREATE')"
_MAY_WRITE = """
SELECT bool_and(has_table_privilege('hermes_bridge_exchanges', privilege))
FROM unnest(ARRAY['SELECT', 'INSERT', 'UPDATE']) AS privilege
"""
# The lock is there because IF NOT EXISTS does not settle a race between two bridges.
_CREATE = """
SELECT pg_advisory_xact_lock(hashtext('hermes_bridge_exchanges'));
CREATE TABLE IF NOT EXISTS hermes_bridge_exchanges (
    request_id text PRIMARY KEY,
    conversation_id text NOT NULL,
    from_agent text NOT NULL,
    to_agent text NOT NULL,
    message text NOT NULL,
    status text NOT NULL,
    answer text,
    error text,
    started_at timestamptz NOT NULL,
    ended_at timestamptz
);
CREATE INDEX IF NOT EXISTS hermes_bridge_exchanges_started_at_idx
    ON hermes_bridge_exchanges (started_at DESC);
"""
# An ask brings the message and an outcome the rest, so the two may come in either order. An ask that
# starts after the row ended has reused an idempotency key which history had forgotten, and replaces it.
_KEEP_OUTCOME = "excluded.ended_at IS NULL AND stored.ended_at >= excluded.started_at"
_UPSERT = f"""
INSERT INTO hermes_bridge_exchanges AS stored
    (request_id, conversation_id, from_agent, to_agent, message, status, answer, error, started_at, ended_at)
VALUES (%s, %s, %s, %s, %s, %s, %s, %s, %s, %s)
ON CONFLICT (request_id) DO UPDATE SET
    conversation_id = excluded.conversation_id,
    from_agent = excluded.from_agent,
    to_agent = excluded.to_agent,
    started_at = excluded.started_at,
    message = CASE WHEN excluded.ended_at IS NULL THEN excluded.message ELSE stored.message END,
    status = CASE WHEN {_KEEP_OUTCOME} THEN stored.status ELSE excluded.status END,
    answer = CASE WHEN {_KEEP_OUTCOME} THEN stored.answer ELSE excluded.answer END,
    error = CASE WHEN {_KEEP_OUTCOME} THEN stored.error ELSE excluded.error END,
    ended_at = CASE WHEN {_KEEP_OUTCOME} THEN stored.ended_at ELSE excluded.ended_at END
"""

Connection = psycopg.AsyncConnection[tuple[Any, ...]]


def _time(milliseconds: int) -> datetime:
    return _EPOCH + timedelta(milliseconds=milliseconds)


def _row(record: Record) -> list[object]:
    heading = [record.request_id, record.conversation_id, record.sender, record.to]
    if isinstance(record, AskRecord):
        texts, ended_at = [record.message, "pending", None, None], None
    else:
        error = None if record.status == "ok" else record.status
        texts, ended_at = ["", record.status, record.answer, error], _time(record.ended_at)
    # PostgreSQL's text cannot hold NUL.
    cleaned = [text and text.replace("\0", "\ufffd") for text in [*heading, *texts]]
    return [*cleaned, _time(record.started_at), ended_at]


def _cause(error: Exception) -> str:
    """Return the error's first line. The other lines quote the row, which holds what agents said."""
    cause = str(error).partition("\n")[0].strip() or f"no answer within {_SECONDS} s"
    if "certificate" in cause:
        cause += ". In the URL, name the server's CA with sslrootcert, or set sslmode=no-verify"
    return cause


async def _is_true(connection: Connection, query: str) -> bool:
    return await (await connection.execute(query)).fetchone() == (True,)


class PostgresSink:
    """Writes a row when an ask starts, and completes it when the ask ends."""

    name = "postgres"
    title = "Postgres"
    only_ends = False

    def __init__(self, connection_string: str) -> None:
        self._connection_string = connection_string
        self._connection: Connection | None = None

    async def _connect(self) -> Connection:
        settings = libpq_settings(self._connection_string)
        # No prepared statements, which a transaction pooler would mix up.
        return await psycopg.AsyncConnection.connect(autocommit=True, prepare_threshold=None, **settings)

    @asynccontextmanager
    async def _attempt(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(_SECONDS):
                yield
        except (psycopg.Error, TimeoutError) as error:
            await self.close()
            raise Outage(_cause(error)) from None

    async def check(self) -> None:
        async with self._attempt(), await self._connect() as connection:
            if await _is_true(connection, _EXISTS):
                if not await _is_true(connection, _MAY_WRITE):
                    raise Outage("its user lacks SELECT, INSERT or UPDATE on hermes_bridge_exchanges")
            elif not await _is_true(connection, _MAY_CREATE):
                raise Outage("its user may not create the table hermes_bridge_exchanges")

    async def open(self) -> None:
        if self._connection is None:
            async with self._attempt():
                connection = self._connection = await self._connect()
                if not await _is_true(connection, _EXISTS):  # a user who only writes rows may not CREATE
                    await connection.execute(_CREATE)

    async def write(self, records: Sequence[Record]) -> None:
        connection = self._connection
        assert connection is not None
        async with self._attempt():
            try:
                # Sorted, so that two bridges lock rows in the same order and cannot deadlock.
                rows = map(_row, sorted(records, key=lambda record: record.request_id))
                async with connection.transaction(), connection.cursor() as cursor:
                    await cursor.executemany(_UPSERT, list(rows))
            except psycopg.errors.NotNullViolation:
                raise  # someone added a required column: treat it as an outage, or every record is skipped
            except (
                psycopg.DataError,
                psycopg.IntegrityError,
                psycopg.errors.ProgramLimitExceeded,
                OverflowError,
            ) as error:
                raise Unwritable(_cause(error)) from None

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            await connection.close()
