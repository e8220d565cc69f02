"""The nats-server versions at which something that we rely on changes."""

import re

Version = tuple[int, int, int]

OLDEST = (2, 9, 10)
# `sync_interval` appears here; an older server refuses a config that has it.
SYNCING = (2, 10, 0)
# A purge frees all the memory of the messages that it removes.
PURGING = (2, 10, 0)
# A subscriber that stops reading no longer stalls its publishers.
IGNORES_SLOW_READERS = (2, 10, 0)
# A crash no longer loses acknowledged writes.
DURABLE = (2, 10, 23)
# After a failed write to disk, a stream may take no more writes until the server restarts. 2.10 never
# does this, and 2.15 does.
STOPS_STREAM_ON_WRITE_ERROR = (2, 11, 0)
# An atomic batch is synced as a whole before it is acknowledged, and not message by message.
SYNCS_BATCHES_ONCE = (2, 15, 0)


def parse(text: str) -> Version:
    """Return the version in `2.10.27`, `nats-server: v2.11.0-beta` and the like. Raises ValueError."""
    found = re.search(r"(\d+)\.(\d+)\.(\d+)", text)
    if not found:
        raise ValueError(f"no version in {text!r}")
    return int(found[1]), int(found[2]), int(found[3])


def spell(version: Version) -> str:
    return ".".join(map(str, version))
