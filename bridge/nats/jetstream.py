"""JetStream requests: retried until confirmed, and races settled by the first write."""

import asyncio
import base64
import logging
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

from msgspec import Struct

from ..protocol.json_codec import decode, encode
from ..protocol.sizes import readable
from ..readers import ReadSlots
from .batches import GroupCommit
from .errors import NoResponders, Rejected, StorageFull, TooFewReplicas, Unavailable
from .wire import Headers, Wire

logger = logging.getLogger("bridge")

CONFIRM_SECONDS = 10.0
TRY_SECONDS = 2.5
CLUSTER_REPLICAS = 3
# A cluster elects a new leader no sooner than 3 s after the old one was cut off.
_NO_NEW_LEADER_SECONDS = 2.5
# A cluster that has just started takes a server for offline until its next report, up to 10 s later.
_PEERS_SECONDS = 15.0
# By default nats-server closes a connection with 64 MiB unread. A read returns up to 1 MiB, and a scan 4 MiB.
_READS_AT_ONCE = 24
_SCANS_AT_ONCE = 4
# A request that was put off is sent again after this long. When many are, they share `_RETRIES_A_SECOND`.
_RETRY_SECONDS = 0.1
_RETRIES_A_SECOND = 500

NO_MESSAGE = 10037
NO_STREAM = 10059
STREAM_EXISTS = 10058
NOT_ENABLED = (10039, 10076)  # for the account, or on the server
_NOT_CLUSTERED = 10074
_MAX_BYTES_REQUIRED = 10113
# The subject already has a message (10071) or, on newer servers, another write to it is in flight.
WRONG_LAST_SEQUENCE = (10071, 10164, 10158)
_FULL = (10002, 10023, 10028, 10047)
_STORE_FAILED = 10077
_ALREADY_DELETED = (NO_MESSAGE, 10043, 10057)

_DEFAULT_MAX_BYTES = 32 * 1024 * 1024
_NO_RESPONDERS = "no responders"

_PROBE = b'{"v":1}'
_ONLY_IF_FIRST = {"Nats-Expected-Last-Subject-Sequence": "0"}

_Send = Callable[[dict[str, Any]], Awaitable[dict[str, Any]]]


class Stored(Struct, frozen=True):
    """A message in a stream."""

    subject: str
    seq: int
    time: int  # epoch milliseconds, on the server's clock
    headers: bytes
    data: bytes

    def header(self, name: bytes) -> str | None:
        _, found, rest = self.headers.partition(b"\r\n%s: " % name)
        return rest.partition(b"\r\n")[0].decode() if found else None

    def has_taken_place_of(self, seq: int, stored_at: int) -> bool:
        """Say whether the stream has lost the message of this sequence and time, and put this in its place.

        A cursor and a read can round one time to neighbouring milliseconds.
        """
        return self.seq == seq and abs(self.time - stored_at) > 1


class Journal(NamedTuple):
    """Where overwrites are noted while they are under way: a stream, and the start of their subjects."""

    stream: str
    root: str


def milliseconds(timestamp: str) -> int:
    return int(datetime.fromisoformat(timestamp).timestamp() * 1000)


def is_clustered(info: Mapping[str, Any]) -> bool:
    """Say whether a stream's info is from a cluster. A single server gives a leader too, but no name."""
    return bool(info.get("cluster", {}).get("name"))


class _Deadline:
    """The time allowed for all attempts at one request, and the server's last reason for putting it off."""

    def __init__(self, seconds: float) -> None:
        self.last_reason = ""
        self._seconds = seconds
        self._at = time.monotonic() + seconds

    def seconds_left(self) -> float:
        """Raises Unavailable if there are none."""
        if (left := self._at - time.monotonic()) > 0:
            return left
        kind = NoResponders if self.last_reason == _NO_RESPONDERS else Unavailable
        reason = f" ({self.last_reason})" if self.last_reason else ""
        raise kind(f"NATS did not confirm within {round(max(self._seconds, 0), 1):g} s{reason}")


class JetStream:
    """A client of the JetStream API. Every method raises Unavailable if it gets no answer in time.

    When a write finds the store full, `make_room` is called and the write is tried once more.
    """

    def __init__(
        self,
        wire: Wire,
        replicas: int | None,
        make_room: Callable[[], Awaitable[None]] | None = None,
        sizes: Mapping[str, int] | None = None,
        probe_subject: str | None = None,
        journal: Journal | None = None,
    ) -> None:
        """With no `replicas`, streams get three on a cluster, or two while it cannot place a third.

        `sizes` has the `max_bytes` of each stream, for an account that requires one.
        On a cluster, a write to `probe_subject` shows that a read which found nothing can be believed.
        """
        self.wire = wire
        self.journal = journal
        self.disconnects = 0
        self.unanswered_writes = 0  # attempts since the start, whether or not a retry succeeded
        self.scanning = ReadSlots(_SCANS_AT_ONCE, each=_SCANS_AT_ONCE // 2)
        self._make_room = make_room
        self._replicas = replicas
        self._sizes = sizes or {}
        self._reading = ReadSlots(_READS_AT_ONCE, each=_READS_AT_ONCE // 3)
        self._read_at: dict[str, float] = {}  # when a read of each stream was last answered
        self._put_off = 0  # requests that wait to be sent again
        self._groups: dict[str, GroupCommit] = {}  # by stream
        self._probe_subject = probe_subject
        self._is_replicated = (replicas or 1) > 1
        self._short: set[str] = set()  # the streams for which the cluster has yet to grant replicas
        self._peers_due_at: float | None = None
        self._probing = asyncio.Lock()
        self._committed_at = -math.inf  # when the latest write that this connection got stored was sent
        wire.disconnected.subscribe(self._on_disconnect)

    def _on_disconnect(self, _address: str) -> None:
        self.disconnects += 1
        self._committed_at = -math.inf

    async def _attempt(
        self,
        subject: str,
        data: bytes,
        headers: Headers | None,
        deadline: _Deadline,
        group: GroupCommit | None = None,
        made_room: bool = False,
    ) -> dict[str, Any] | None:
        """Send the request once. Return None if its fate is unknown and it should be sent again."""
        left = deadline.seconds_left()
        if not self.wire.up.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(self.wire.up.wait(), left)
            return None
        is_write, sent_at = not subject.startswith("$JS.API."), time.monotonic()
        if group:
            delivery = await group.request(subject, data, headers or {})
        else:
            delivery = await self.wire.request(subject, data, headers, min(left, TRY_SECONDS))
        if delivery and not delivery.status:
            answer: dict[str, Any] = decode(delivery.data)
            error = answer.get("error")
            if error is None:
                if is_write:
                    self._committed_at = max(self._committed_at, sent_at)
                return answer
            code, text = error.get("err_code", 0), error.get("description", "")
            if code in _FULL or (code == _STORE_FAILED and ("exceeded" in text or "no space" in text)):
                if self._make_room and is_write and not made_room:
                    await self._make_room()
                    return await self._attempt(subject, data, headers, deadline, made_room=True)
                raise StorageFull(f"NATS storage is full ({text})")
            if error.get("code") != 503 or code in NOT_ENABLED:
                raise Rejected(code, text)
            deadline.last_reason = text
        elif delivery:
            deadline.last_reason = _NO_RESPONDERS
        self.unanswered_writes += is_write
        if delivery:
            await self._pause_before_retry()  # most likely the stream has no leader just now
        return None

    async def _pause_before_retry(self) -> None:
        self._put_off += 1
        try:
            await asyncio.sleep(min(max(self._put_off / _RETRIES_A_SECOND, _RETRY_SECONDS), TRY_SECONDS))
        finally:
            self._put_off -= 1

    async def request(
        self, subject: str, data: bytes, headers: Headers | None = None, seconds: float = CONFIRM_SECONDS
    ) -> dict[str, Any]:
        """Send the request until it is answered. It may therefore take effect more than once."""
        deadline = _Deadline(seconds)
        while (answer := await self._attempt(subject, data, headers, deadline)) is None:
            pass
        return answer

    async def api(self, method: str, body: object = None, seconds: float = CONFIRM_SECONDS) -> dict[str, Any]:
        return await self.request(f"$JS.API.{method}", b"" if body is None else encode(body), None, seconds)

    async def append(self, subject: str, data: bytes, headers: Headers | None = None) -> int:
        """Store a message, at least once, and return its sequence."""
        return int((await self.request(subject, data, headers))["seq"])

    async def write_first(
        self, stream: str, subject: str, data: bytes, headers: Headers | None = None
    ) -> Stored | None:
        """Like `race`, but return None if this write won."""
        won = await self.race(stream, subject, data, headers)
        return won if isinstance(won, Stored) else None

    async def race(
        self, stream: str, subject: str, data: bytes, headers: Headers | None, *, after: int | None = None
    ) -> int | Stored:
        """Store a message if its subject has none, and return its sequence or its batch's last.

        If another was first, return that one. With `after`, a sequence that any winner comes after, the write
        is not sent again once a winner could have been purged: it would win a second time.

        Of several writers to a subject that was never used, exactly one wins, on every server version.
        That is not true of compare-and-set, nor of a subject whose messages were deleted.
        """
        deadline = _Deadline(CONFIRM_SECONDS)
        headers = _ONLY_IF_FIRST if headers is None else _ONLY_IF_FIRST | headers
        # An attempt that got no answer may have been stored, and then the retry loses to our own message.
        unanswered = False
        while True:
            try:
                if unanswered and after is not None:
                    await self._check_not_purged(stream, subject, after, deadline)
                group = None if unanswered else self._groups.get(stream)
                if answer := await self._attempt(subject, data, headers, deadline, group):
                    return int(answer["seq"])
                unanswered = True
            except Rejected as error:
                if error.code not in WRONG_LAST_SEQUENCE:
                    raise
                if winner := await self.last(stream, subject):
                    return winner.seq if unanswered and winner.data == data else winner
                await asyncio.sleep(0.02)

    async def _check_not_purged(self, stream: str, subject: str, after: int, deadline: _Deadline) -> None:
        info = await self._ask_leader(f"STREAM.INFO.{stream}", None, stream, deadline)
        if info["state"]["first_seq"] > after + 1 and not await self.last(stream, subject):
            raise Unavailable("NATS did not confirm a write, and has purged what was stored at that time")

    async def commit_in_groups(self, stream: str, is_full: Callable[[], bool]) -> None:
        """From now on, join the stream's first writes into batches."""
        config = await self.config(stream)
        if not config.get("allow_atomic"):
            await self.api(f"STREAM.UPDATE.{stream}", config | {"allow_atomic": True})
        self._groups.setdefault(stream, GroupCommit(self.wire, TRY_SECONDS, is_full))

    async def last(self, stream: str, subject: str) -> Stored | None:
        """Read the last message on a literal subject. Wildcards get slower as the stream grows."""
        return await self._get(stream, {"last_by_subj": subject})

    async def next(self, stream: str, seq: int, subject: str = ">") -> Stored | None:
        """Read the first message on `subject` at or after `seq`."""
        return await self._get(stream, {"seq": max(seq, 1), "next_by_subj": subject})

    async def each(self, stream: str, subject: str = ">") -> AsyncIterator[Stored]:
        """Read a subject's messages one by one. For more than a few, `cursor.scan` is quicker."""
        seq = 1
        while stored := await self.next(stream, seq, subject):
            yield stored
            seq = stored.seq + 1

    async def seek(self, stream: str, at: int, sequences: range) -> int:
        """Return the first of `sequences` stored at or after the time `at`; `sequences.stop` if none was."""
        low, high = sequences.start, sequences.stop
        while low < high:
            middle = (low + high) // 2
            stored = await self.next(stream, middle)
            if stored and stored.time < at:
                low = middle + 1
            else:
                high = middle
        return low

    async def _get(self, stream: str, query: dict[str, object]) -> Stored | None:
        began = time.monotonic()
        may_be_cut_off = self._may_be_cut_off(began)
        stored = await self._read(stream, query, began)
        if stored or not may_be_cut_off:
            return stored
        await self._probe(began)
        return await self._read(stream, query, began)

    def _may_be_cut_off(self, at: float) -> bool:
        """Say whether a read at this time needs a write to show that it can be believed.

        A leader that is cut off answers reads for some seconds after the others have replaced it, and lacks
        what they have stored since. So "no message" and "no more" count only from a node that can commit.
        """
        can_commit = self._committed_at > at - _NO_NEW_LEADER_SECONDS
        return bool(self._is_replicated and self._probe_subject) and not can_commit

    async def _probe(self, at: float) -> None:
        deadline = time.monotonic() + CONFIRM_SECONDS
        async with self._probing:
            if self._probe_subject and self._may_be_cut_off(at):
                with suppress(StorageFull):  # a full store must still be read
                    await self.request(self._probe_subject, _PROBE, seconds=deadline - time.monotonic())

    async def _read(self, stream: str, query: dict[str, object], began: float) -> Stored | None:
        # This reads from the leader. A direct get may be answered by a follower that is out of date.
        release = await self._reading.acquire()
        try:
            # Its time runs from the stream's last answer, or a long queue would use it all up.
            left = max(began, self._read_at.get(stream, 0)) + CONFIRM_SECONDS - time.monotonic()
            found = (await self.api(f"STREAM.MSG.GET.{stream}", query, left))["message"]
        except Rejected as error:
            if error.code != NO_MESSAGE:
                raise
            found = None
        finally:
            release()
        self._read_at[stream] = time.monotonic()
        if found is None:
            return None
        at = milliseconds(found["time"])
        headers, data = (base64.b64decode(found.get(part, "")) for part in ("hdrs", "data"))
        self._reading.note_size(len(data))
        return Stored(found["subject"], found["seq"], at, headers, data)

    async def state(self, stream: str) -> dict[str, Any]:
        """Return `messages`, `bytes`, `first_seq` and `last_seq`, among others."""
        return dict((await self.info(stream))["state"])

    async def info(self, stream: str, query: object = None) -> dict[str, Any]:
        """Return a stream's info from its leader. One that was only just elected can still be behind."""
        ask = partial(self._ask_leader, f"STREAM.INFO.{stream}", query, stream)
        info = await ask(_Deadline(CONFIRM_SECONDS))
        if self._may_be_cut_off(answered_at := time.monotonic()):
            await self._probe(answered_at)
            info = await ask(_Deadline(CONFIRM_SECONDS))
        return info

    async def _ask_leader(self, method: str, query: object, what: str, deadline: _Deadline) -> dict[str, Any]:
        """While a stream or consumer has no leader, each replica answers, however far behind it is."""
        body = b"" if query is None else encode(query)
        while True:
            if info := await self._attempt(f"$JS.API.{method}", body, None, deadline):
                if not self._is_from_cluster(info) or info.get("cluster", {}).get("leader"):
                    return info
                deadline.last_reason = f"{what} has no leader"
                await self._pause_before_retry()

    def _is_from_cluster(self, info: dict[str, Any]) -> bool:
        return self._is_replicated or is_clustered(info)

    async def consumer(self, stream: str, name: str, seconds: float = CONFIRM_SECONDS) -> dict[str, Any]:
        """Return a consumer's state. Raises Rejected if there is no such consumer.

        The leader of a new or restarted consumer can give zero for every count, until it has counted.
        """
        deadline, what = _Deadline(seconds), f"the consumer {name}"
        while True:
            info = await self._ask_leader(f"CONSUMER.INFO.{stream}.{name}", None, what, deadline)
            if not self._is_from_cluster(info):
                return info
            deadline.last_reason = f"{what} has yet to count what is pending"
            with suppress(TimeoutError):
                async with asyncio.timeout(deadline.seconds_left()):
                    if not await self._has_yet_to_count(stream, info):
                        return info
            await self._pause_before_retry()

    async def _has_yet_to_count(self, stream: str, consumer: dict[str, Any]) -> bool:
        if consumer["num_pending"] or consumer["num_ack_pending"]:
            return False
        subject = consumer["config"].get("filter_subject") or ">"
        return await self.next(stream, consumer["delivered"]["stream_seq"] + 1, subject) is not None

    async def server_time(self, stream: str) -> int:
        """Return the epoch milliseconds of the server that stamps the stream's messages."""
        return milliseconds((await self.api(f"STREAM.INFO.{stream}"))["ts"])

    async def max_bytes(self, stream: str) -> int | None:
        """Return the size at which the stream refuses writes, if it has one."""
        size = int((await self.config(stream)).get("max_bytes", 0))
        return size if size > 0 else None

    async def config(self, stream: str) -> dict[str, Any]:
        return dict((await self.api(f"STREAM.INFO.{stream}"))["config"])

    async def purge(self, stream: str, *, before: int | None = None, subject: str | None = None) -> None:
        if before is not None and before <= 1:
            return  # nothing is before 1, but the server would purge the whole stream
        await self.api(f"STREAM.PURGE.{stream}", {"seq": before, "filter": subject})

    async def remove(self, stream: str, subject: str) -> None:
        """Delete a subject's messages one by one.

        For a purge by subject, 2.10 would read every block of the stream.
        """
        async for stored in self.each(stream, subject):
            try:
                await self.api(f"STREAM.MSG.DELETE.{stream}", {"seq": stored.seq, "no_erase": True})
            except Rejected as error:
                if error.code not in _ALREADY_DELETED:
                    raise

    async def ensure(self, stream: str, subjects: list[str], **settings: object) -> None:
        """Create the stream if it is missing. Give an existing one more replicas or room if it is short."""
        if (info := await self._info_or_none(stream)) is None:
            new = {"name": stream, "subjects": subjects, "storage": "file", **settings}
            info = await self._with_most_replicas(partial(self._create, stream), new, fewest=1)
        config = await self._replicate(stream, info)
        if 0 < config.get("max_bytes", 0) < (size := self._sizes.get(stream, 0)):
            try:
                await self.api(f"STREAM.UPDATE.{stream}", config | {"max_bytes": size})
            except (Rejected, StorageFull) as error:
                logger.warning("Cannot raise max_bytes of %s to %s: %s", stream, readable(size), error)

    async def add_replicas(self) -> None:
        """Try again for the replicas that `ensure` could not get."""
        for stream in sorted(self._short):
            await self._replicate(stream, await self.api(f"STREAM.INFO.{stream}"))

    async def _replicate(self, stream: str, info: dict[str, Any]) -> dict[str, Any]:
        """Give the stream the replicas that it lacks, and return its config. Raises TooFewReplicas."""
        config: dict[str, Any] = info["config"]
        if not is_clustered(info):
            # A single 2.10 server would take the update, and keep one copy.
            if (self._replicas or 1) > config["num_replicas"]:
                raise Rejected(_NOT_CLUSTERED, "replicas > 1 not supported in non-clustered mode")
            return config
        wanted = self._replicas or CLUSTER_REPLICAS
        if config["num_replicas"] < wanted:
            self._short.add(stream)
            config = await self._grow(stream, config)
        self._is_replicated |= config["num_replicas"] > 1
        if config["num_replicas"] >= wanted:
            self._short.discard(stream)
        return config

    async def _grow(self, stream: str, config: dict[str, Any]) -> dict[str, Any]:
        update, had = partial(self.api, f"STREAM.UPDATE.{stream}"), config["num_replicas"]
        try:
            return dict((await self._with_most_replicas(update, config, fewest=had + 1))["config"])
        except (Rejected, StorageFull) as error:
            if self._replicas:
                raise
            if had > 1:
                return config
            raise TooFewReplicas(f"the cluster keeps only one copy of {stream} ({error})") from None

    async def _with_most_replicas(self, send: _Send, config: dict[str, Any], fewest: int) -> dict[str, Any]:
        """Send the config with the replicas that were chosen, or else the most that the servers grant.

        Only their answers tell how many they are: a URL may name a load balancer or a leaf node.
        """
        for replicas in () if self._replicas else range(CLUSTER_REPLICAS, fewest, -1):
            with suppress(Rejected, StorageFull):
                return await self._place(send, config | {"num_replicas": replicas})
        return await self._place(send, config | {"num_replicas": self._replicas or fewest})

    async def _place(self, send: _Send, config: dict[str, Any]) -> dict[str, Any]:
        """Send the config until the cluster has servers for it. All streams share one time limit."""
        while True:
            try:
                return await send(config)
            except Rejected as error:
                if "peer offline" not in error.description:
                    raise
                if self._peers_due_at is None:
                    logger.info("Waiting up to %g s for the NATS cluster's other servers", _PEERS_SECONDS)
                    self._peers_due_at = time.monotonic() + _PEERS_SECONDS
                if time.monotonic() > self._peers_due_at:
                    raise
            await self._pause_before_retry()

    async def _create(self, stream: str, config: dict[str, Any]) -> dict[str, Any]:
        """Return the stream's info, whichever bridge created it."""
        try:
            return await self.api(f"STREAM.CREATE.{stream}", config)
        except Rejected as error:
            if error.code == _MAX_BYTES_REQUIRED and "max_bytes" not in config:
                # A full stream must refuse new messages, unless it is meant to drop its oldest.
                discard = "old" if "max_msgs" in config else "new"
                size = self._sizes.get(stream, _DEFAULT_MAX_BYTES)
                return await self._create(stream, config | {"max_bytes": size, "discard": discard})
            if error.code != STREAM_EXISTS:
                raise
        return await self.api(f"STREAM.INFO.{stream}")

    async def _info_or_none(self, stream: str) -> dict[str, Any] | None:
        try:
            return await self.api(f"STREAM.INFO.{stream}")
        except Rejected as error:
            if error.code != NO_STREAM:
                raise
            return None
