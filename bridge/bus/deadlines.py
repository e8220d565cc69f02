"""The deadlines bucket: the set of open asks (`<request_id>`) and their claims (`<request_id>.<attempt>`)."""

from collections.abc import Callable

from .nats.bucket import Bucket, is_marker
from .nats.jetstream import JetStream, Stored
from .records import Claim, Entry

MAX_DELIVERIES = 3
# An ended ask's claims stay at least this long. After that a claim can be won again and proves nothing.
CLAIM_SECONDS = 10

_ATTEMPTS = range(MAX_DELIVERIES, 0, -1)


class Deadlines:
    def __init__(self, js: JetStream, name: str) -> None:
        self.bucket = Bucket(js, name)
        self.bucket.on_put = self._put
        self.bucket.on_delete = self._deleted
        # These take a request id and the record's JSON, which most of the time need not be parsed.
        self.on_entry: Callable[[str, bytes], None] = lambda request_id, data: None
        self.on_claim: Callable[[str, int, bytes], None] = lambda request_id, attempt, data: None
        self.on_removal: Callable[[str], None] = lambda request_id: None

    def __contains__(self, request_id: str) -> bool:
        return request_id in self.bucket.values

    def open_ids(self) -> list[str]:
        return [key for key in self.bucket.values if "." not in key]

    async def is_open(self, request_id: str) -> bool:
        """Like `in`, but ask the server."""
        stored = await self.bucket.get(request_id)
        return stored is not None and not is_marker(stored)

    async def recreate(self, entry: Entry) -> Entry | None:
        """`create`, for the id of an ask that has ended and left history. Its old claims would bind."""
        request_id = entry.request_id
        if (marker := await self.bucket.get(request_id)) and is_marker(marker):
            for key in (*(f"{request_id}.{attempt}" for attempt in _ATTEMPTS), request_id):
                await self.bucket.forget(key, before=marker.seq + 1)
        return await self.create(entry)

    async def create(self, entry: Entry) -> Entry | None:
        """Return the entry that holds this id, which may be `entry`; None if its ask has ended."""
        other = await self.bucket.create(entry.request_id, entry.encode())
        if other is None:
            return entry
        return None if is_marker(other) else Entry.decode(other.data)

    async def renew(self, entry: Entry) -> None:
        """This can bring back the entry of an ask that has just ended: look for its outcome afterwards."""
        await self.bucket.put(entry.request_id, entry.encode())

    def remove(self, request_id: str) -> None:
        self.bucket.delete(request_id)

    async def claim(self, request_id: str, claim: Claim) -> Claim:
        """Return the claim that holds this attempt, which may be `claim`."""
        other = await self.bucket.create(f"{request_id}.{claim.attempt}", claim.encode())
        return claim if other is None else Claim.decode(other.data)

    def last_claim(self, request_id: str) -> Claim | None:
        for attempt in _ATTEMPTS:
            if stored := self.bucket.values.get(f"{request_id}.{attempt}"):
                return Claim.decode(stored.data)
        return None

    async def compact(self) -> None:
        await self.bucket.compact(CLAIM_SECONDS, lambda key: key.partition(".")[0] in self)

    def _put(self, key: str, stored: Stored) -> None:
        request_id, _, attempt = key.partition(".")
        if attempt:
            self.on_claim(request_id, int(attempt), stored.data)
        else:
            self.on_entry(request_id, stored.data)

    def _deleted(self, key: str, _: bytes | None) -> None:
        if "." not in key:
            for attempt in _ATTEMPTS:
                self.bucket.values.pop(f"{key}.{attempt}", None)
            self.on_removal(key)
