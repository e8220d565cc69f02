"""The bridge's one connection to NATS, kept up for ever."""

import asyncio
import itertools
import logging
import random
import ssl
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote, urlsplit

import nats.errors
from nats.aio.client import Client, RawCredentials
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from ...config.settings import Nats
from ...protocol.ids import random_id
from ..embedded.accounts import BRIDGE_INBOX
from ..errors import StartupError
from .reader import Delivery, Listener, Reader

logger = logging.getLogger("bridge")

Headers = dict[str, str]

_BACKLOG_BYTES = 8 * 1024 * 1024
_MIN_PAYLOAD = 1024 * 1024
_FAILURES = (OSError, nats.errors.Error)


@dataclass(eq=False)
class Interest:
    subject: str
    listener: Listener
    queue: str
    subscription: Subscription | None = None


def _header_block(headers: Headers) -> str:
    lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
    return f"NATS/1.0\r\n{lines}\r\n"


class Connection(Client):
    async def send(self, commands: bytes) -> None:
        """Write many messages at once, in order with nats-py's own commands, waiting if NATS is behind."""
        await self._send_command(commands)
        await self._flush_pending()

    async def _close(self, status: int, do_cbs: bool = True) -> None:
        # Closing writes what is left, which fails on a dead socket and would be logged with a traceback.
        with suppress(RuntimeError, OSError):
            await super()._close(status, do_cbs)


class Wire:
    """Core NATS. A bridge does not hear its own messages, and what it sends while cut off is dropped."""

    def __init__(self, url: str, settings: Nats) -> None:
        self.on_connect: list[Callable[[], None]] = []
        self.on_disconnect: list[Callable[[], None]] = []
        self.up = asyncio.Event()
        self.version = ""
        self._urls = [u.strip() if "://" in u else f"nats://{u.strip()}" for u in url.split(",") if u.strip()]
        self._settings = settings
        self._client = Connection()
        self._reader = Reader(self._client)
        self._lost = asyncio.Event()
        self._failure: Exception | None = None
        self._interests: set[Interest] = set()
        self._outgoing: list[bytes] = []
        self._backlog = 0
        self._queued = asyncio.Event()
        self._room = asyncio.Event()
        self._inbox = f"{BRIDGE_INBOX}.{random_id()}."
        self._numbers = itertools.count()
        self._requests: dict[str, asyncio.Future[Delivery | None]] = {}
        self._interests.add(Interest(self._inbox + "*", self._answered, ""))

    async def connect(self) -> None:
        """Connect to any of the servers. Raises StartupError saying why each refused."""
        reasons = []
        for url in random.sample(self._urls, len(self._urls)):
            try:
                await self._attach(url)
                return
            except (*_FAILURES, ValueError, ImportError) as error:
                cause = self._failure if isinstance(error, nats.errors.NoServersError) else error
                await self._discard()
                where = url.partition("://")[2].rpartition("@")[2]
                if "authorization" in str(error).lower():
                    reasons.append(f"NATS at {where} refused the user name or password in nats.url.")
                else:
                    reasons.append(f"Cannot reach NATS at {where}: {str(cause) or 'no answer in time'}.")
        raise StartupError(" ".join(reasons) or "nats.url names no server.")

    async def _attach(self, url: str) -> None:
        client, lost = Connection(), asyncio.Event()
        self._client, self._lost = client, lost
        self._reader = client._ps = Reader(client)

        async def closed() -> None:
            lost.set()

        async def failed(error: Exception) -> None:
            self._failure = error
            denied = "permissions" in str(error)
            logger.log(logging.ERROR if denied else logging.DEBUG, "NATS: %s", error)

        # nats-py gives up for good after some server errors, so reconnecting is done here for all causes.
        await client.connect(
            name="hermes-bridge",
            allow_reconnect=False,
            # Even so, it would try a dead server for two minutes while the others wait. 0 means for ever.
            max_reconnect_attempts=1,
            reconnect_time_wait=0,
            no_echo=True,
            ping_interval=2,
            skip_subject_validation=True,
            closed_cb=closed,
            error_cb=failed,
            **self._login(url),
        )
        if client.max_payload < _MIN_PAYLOAD:
            raise ValueError(f"its max_payload is {client.max_payload} bytes, and the bridge needs 1 MiB")
        found = client.connected_server_version
        self.version = f"{found.major}.{found.minor}.{found.patch}"
        for interest in list(self._interests):
            await self._subscribe(interest)
        self.up.set()
        for callback in self.on_connect:
            callback()

    def _login(self, url: str) -> dict[str, Any]:
        parts = urlsplit(url)
        login: dict[str, Any] = {"servers": f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"}
        if parts.password is not None:
            login |= {"user": unquote(parts.username or ""), "password": unquote(parts.password)}
        elif parts.username:
            login["token"] = unquote(parts.username)
        if self._settings.credentials:
            # As text, since nats-py would keep a CRLF file's carriage returns.
            login["user_credentials"] = RawCredentials(self._settings.credentials.read_text())
        if tls := self._settings.tls:
            login["tls"] = ssl.create_default_context(cafile=tls.ca)
            if tls.cert:
                login["tls"].load_cert_chain(tls.cert, tls.key)
        return login

    async def run(self) -> None:
        while True:
            writing = asyncio.create_task(self._write())
            try:
                while self._client.is_connected:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._lost.wait(), 0.5)
            finally:
                writing.cancel()
            logger.warning("Lost NATS; reconnecting")
            await self._discard()
            told = ""
            while not self.up.is_set():
                try:
                    await self.connect()
                except StartupError as error:
                    if "refused the user" in str(error) and not told:
                        logger.error(told := str(error))
                    await asyncio.sleep(0.25)
            logger.info("Reconnected to NATS")

    async def _discard(self) -> None:
        was_up = self.up.is_set()
        self.up.clear()
        self._reader.listeners.clear()
        self._outgoing.clear()
        self._backlog = 0
        self._room.set()
        for inbox in list(self._requests):
            self._give_up(inbox)
        for callback in self.on_disconnect if was_up else ():
            callback()
        with suppress(Exception):
            await asyncio.wait_for(self._client.close(), 0.5)

    async def close(self) -> None:
        with suppress(*_FAILURES):
            await asyncio.wait_for(self._flush(), 0.5)
        await self._discard()

    async def _write(self) -> None:
        with suppress(*_FAILURES):
            while self._client.is_connected:
                await self._flush()
                self._queued.clear()
                await self._queued.wait()
                await asyncio.sleep(0)  # one more turn of the loop fills the batch

    async def _flush(self) -> None:
        while self._outgoing:
            batch, self._outgoing, self._backlog = b"".join(self._outgoing), [], 0
            await self._client.send(batch)
        self._room.set()

    def publish(self, subject: str, data: bytes, headers: Headers | None = None, reply: str = "") -> None:
        """Queue a message. The subject and headers go as they are, so they must hold no agent's raw text."""
        if not self.up.is_set():
            return
        block = _header_block(headers) if headers else ""
        size = len(block) + len(data)
        if size > self._client.max_payload:  # the server would close the connection
            logger.error("Dropped %d bytes for %s: too large for NATS", size, subject)
            return
        verb, sizes = ("HPUB", f"{len(block)} {size}") if block else ("PUB", size)
        self._outgoing += f"{verb} {subject} {reply} {sizes}\r\n{block}".encode("ascii"), data, b"\r\n"
        self._backlog += size
        self._queued.set()

    async def drained(self) -> None:
        """Wait while NATS is behind. Whoever publishes for a client calls this between frames."""
        while self._backlog > _BACKLOG_BYTES:
            self._room.clear()
            await self._room.wait()

    async def request(
        self, subject: str, data: bytes, headers: Headers | None, seconds: float
    ) -> Delivery | None:
        """Return the answer, or None if there was none in time or the connection was lost."""
        if not self.up.is_set():
            return None
        loop = asyncio.get_running_loop()
        inbox = f"{self._inbox}{next(self._numbers)}"
        future: asyncio.Future[Delivery | None] = loop.create_future()
        self._requests[inbox] = future
        timer = loop.call_later(seconds, self._give_up, inbox)
        self.publish(subject, data, headers, inbox)
        try:
            return await future
        finally:
            timer.cancel()
            del self._requests[inbox]

    def _answered(self, delivery: Delivery) -> None:
        future = self._requests.get(delivery.subject)
        if future and not future.done():
            future.set_result(delivery)

    def _give_up(self, inbox: str) -> None:
        if not (future := self._requests[inbox]).done():
            future.set_result(None)

    async def listen(self, subject: str, listener: Listener, queue: str = "") -> Interest:
        """Call `listener`, which must not block, for each message, on this connection and later ones."""
        interest = Interest(subject, listener, queue)
        self._interests.add(interest)
        if self.up.is_set():
            with suppress(*_FAILURES):
                await self._subscribe(interest)
        return interest

    async def forget(self, interest: Interest) -> None:
        self._interests.discard(interest)
        if (subscription := interest.subscription) and subscription._conn is self._client:
            self._reader.listeners.pop(subscription._id, None)
            with suppress(*_FAILURES):
                await subscription.unsubscribe()

    async def _subscribe(self, interest: Interest) -> None:
        interest.subscription = await self._client.subscribe(interest.subject, interest.queue, cb=_unused)
        self._reader.listeners[interest.subscription._id] = interest.listener


async def _unused(_: Msg) -> None:
    """nats-py wants a callback, but the reader hands messages to the listener itself."""
