"""The `hermes-bridge` platform: each ask becomes one turn, in a session for its conversation and asker."""

import asyncio
import logging
import time
from collections.abc import Coroutine
from typing import Any
from weakref import WeakValueDictionary

from gateway.config import Platform
from gateway.platforms.base import BasePlatformAdapter, MessageEvent, SendResult

from . import prompts, settings, turns
from .acp import Ask, Client, Stopped, escape
from .host import Host
from .late import Late
from .line import Line
from .turns import Turn

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.1
# How long a stopped turn keeps its session and slot while a tool ignores the interrupt.
_UNWIND_SECONDS = 15


class BridgePlatform(BasePlatformAdapter):  # type: ignore[misc]
    # Otherwise `delegate_task` ends the turn before its result exists.
    supports_async_delivery = False
    # The bridge has checked the sender's token and its access rules.
    authorization_is_upstream = True
    SUPPORTS_MESSAGE_EDITING = False

    def __init__(self, config: Any, line: Line, late: Late) -> None:
        super().__init__(config, Platform(settings.NAME))
        self._line = line
        self._late = late
        self._client: Client | None = None
        self._turns: dict[str, Turn] = {}
        self._sessions: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._tasks: set[asyncio.Task[Any]] = set()

    async def connect(self, **_: Any) -> bool:
        """Succeed whether or not the bridge is there: the client keeps dialling."""
        self._host = Host(self.gateway_runner)
        try:
            self._slots = asyncio.Semaphore(settings.capacity())
            self._client = await asyncio.wrap_future(self._line.submit(self._line.open(self._answer)))
        except ValueError as error:
            logger.error("hermes-bridge cannot start: %s", error)
            self._set_fatal_error("bad_settings", str(error), retryable=False)
            return False
        self._line.soon(self._late.attach, self._host)
        self._mark_connected()
        self._spawn(self._report_refusal(self._client))
        return True

    async def disconnect(self) -> None:
        if self._client is not None:
            await asyncio.wrap_future(self._line.submit(self._client.close()))
        self._mark_disconnected()

    async def _report_refusal(self, client: Client) -> None:
        try:
            await asyncio.wrap_future(self._line.submit(client.wait_closed()))
        except Stopped as error:
            # The bridge may yet learn the token. Two copies that both retried would evict each other.
            self._set_fatal_error(error.code.lower(), error.message, retryable=error.code == "UNAUTHORIZED")
            await self._notify_fatal_error()

    def _spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _answer(self, ask: Ask) -> str:
        """The client's handler: it heartbeats for as long as this runs, and a cancel crosses both loops."""
        ask.progress("waiting for a turn")
        turn = Turn(ask=ask)
        try:
            await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self._take(turn), self._host.loop))
        except asyncio.CancelledError:
            turn.withdrawn = True
            raise
        if self._host.stopping and turn.text is None:
            # Left unanswered, the ask is delivered again when the gateway is back.
            await asyncio.Event().wait()
        return turn.answer()

    async def _take(self, turn: Turn) -> None:
        """Queue here too: a turn goes on for a while after `reply` or a cancel, unknown to the bridge."""
        chat_id = f"{settings.NAME}:{turn.ask.conversation_id}:{escape(turn.ask.sender)}"
        async with self._sessions.setdefault(chat_id, asyncio.Lock()), self._slots:
            while self._host.starting:
                await asyncio.sleep(_POLL_SECONDS)
            self._turns[chat_id] = turn
            running = self._spawn(self._run(chat_id, turn))
            try:
                await asyncio.shield(running)
            except asyncio.CancelledError:
                if not self._host.stopping:
                    await self._stop(chat_id, turn, running)
                raise
            finally:
                del self._turns[chat_id]

    async def _run(self, chat_id: str, turn: Turn) -> None:
        logger.info("Working on ask %s from %r", turn.ask.request_id, turn.ask.sender)
        turns.current.set(turn)
        await self._dispatch(chat_id, turn.ask, prompts.asked(turn.ask))
        await asyncio.sleep(0)  # lets Hermes' new task reach on_processing_start
        if turn.task is not None:
            await asyncio.wait([turn.task])

    async def _stop(self, chat_id: str, turn: Turn, running: asyncio.Task[None]) -> None:
        logger.info("Stopping the turn for ask %s", turn.ask.request_id)
        # `/stop` misses an agent that is still being built, and the gateway looks for a new one every 50 ms.
        while turn.id is None and not running.done():
            await asyncio.sleep(_POLL_SECONDS)
        await asyncio.wait([running], timeout=_POLL_SECONDS)
        if not running.done():
            turns.current.set(None)
            await self._dispatch(chat_id, turn.ask, "/stop")
            end = time.monotonic() + _UNWIND_SECONDS
            while not turn.left_thread and time.monotonic() < end:
                await asyncio.sleep(_POLL_SECONDS)

    async def _dispatch(self, chat_id: str, ask: Ask, text: str) -> None:
        source = self.build_source(
            chat_id=chat_id,
            chat_name=ask.sender,
            user_id=ask.sender,
            user_name=ask.sender,
            message_id=ask.request_id,
        )
        event = MessageEvent(text=text, source=source, message_id=ask.request_id)
        if hasattr(event, "allow_gateway_control"):
            event.allow_gateway_control = text == "/stop"
        await super().handle_message(event)

    async def handle_message(self, event: Any) -> None:
        """Drop what Hermes sends by itself, such as its resume after a restart: the ask would run twice."""
        logger.debug("Dropped an event for %s that is not an ask", event.source.chat_id)

    async def on_processing_start(self, event: Any) -> None:
        if turn := turns.current.get():
            turn.task = asyncio.current_task()

    async def send(self, chat_id: str, content: str, *_: Any, **__: Any) -> Any:
        """Never the answer: Hermes sends notices this way too, and rewrites what it sends."""
        turn = self._turns.get(chat_id)
        if turn is None:
            return SendResult(success=False, error="No ask is open in this chat. Use ask_agent.")
        turn.notice = content
        return SendResult(success=True)

    async def get_chat_info(self, chat_id: str) -> dict[str, str]:
        return {"name": chat_id, "type": "dm"}
