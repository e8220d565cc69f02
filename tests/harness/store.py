"""Real history records, written past the bridge: quickly, and in orders that are rare in life."""

import asyncio
import time
from contextlib import asynccontextmanager

from bridge.config import load
from bridge.embedded.datadir import DataDir
from bridge.protocol import ids
from bridge.store.bus import Bus
from bridge.store.records import AskRecord, EndRecord

_AT_ONCE = 200


def ask_record(message, sender="alice", to="bob", conversation_id=None, started_at=None):
    request_id = ids.request_id(sender, None)
    order = time.time_ns() // 1000 if started_at is None else started_at * 1000
    return AskRecord(
        request_id=request_id,
        conversation_id=conversation_id or ids.conversation_of(request_id),
        sender=sender,
        to=to,
        started_at=order // 1000,
        order=order,
        fingerprint=ids.random_id(),
        message=message,
    )


def end_record(ask, answer=None, status="ok", reason=None):
    heading = ask.heading()
    return EndRecord(**heading, status=status, ended_at=ask.started_at + 40, answer=answer, reason=reason)


class Store:
    def __init__(self, bus):
        self.bus = bus

    async def write(self, records):
        """Store records in this order."""
        for start in range(0, len(records), _AT_ONCE):
            await asyncio.gather(*map(self._write, records[start : start + _AT_ONCE]))

    async def _write(self, record):
        if isinstance(record, EndRecord):
            await self.bus.history.end(record)
            return
        await self.bus.history.begin(record, record.entry())
        if record.conversation_id != ids.conversation_of(record.request_id):
            await self.bus.index.add_turn(record)

    async def answered(self, asks, answer=lambda ask: f"re: {ask.message}"):
        """Store each ask with its answer, and return their request ids."""
        await self.write([record for ask in asks for record in (ask, end_record(ask, answer(ask)))])
        return [ask.request_id for ask in asks]


@asynccontextmanager
async def store_of(bridge):
    """The history of a running BridgeProcess."""
    config = load(bridge.config_path)
    url = config.nats.url or DataDir(bridge.data_dir).logins().bridge.url(f"127.0.0.1:{config.nats.port}")
    bus = Bus(config, url)
    try:
        await bus.open()
        yield Store(bus)
    finally:
        await bus.close()
