"""The running gateway. Hermes has no public way to ask these things, so its private names are kept here."""

import asyncio
from typing import Any

from gateway.platforms.base import MessageEvent


class Host:
    def __init__(self, runner: Any) -> None:
        self.loop = asyncio.get_running_loop()
        self._runner = runner

    @property
    def starting(self) -> bool:
        """Until it has resumed interrupted chats, the gateway shelves a message and calls it handled."""
        return bool(getattr(self._runner, "_startup_restore_in_progress", False))

    @property
    def stopping(self) -> bool:
        return bool(getattr(self._runner, "_draining", False))

    def stopped_chat(self, event: Any) -> str | None:
        """Return the chat's key if `event` is a `/stop` that Hermes is going to obey."""
        runner, source = self._runner, event.source
        if event.get_command() != "stop" or not runner._is_user_authorized(source):
            return None
        refusal = runner._check_slash_access(source, "stop")
        return None if refusal else str(runner._session_key_for_source(source))

    def source_of(self, chat: str) -> Any:
        """Return where the chat's messages come from, or None. This may read Hermes' database."""
        entries = self._runner.session_store.list_sessions()
        return next((entry.origin for entry in entries if entry.session_key == chat), None)

    def is_idle(self, chat: str, source: Any) -> bool:
        platform = self._runner._adapter_for_source(source)
        return not (self.starting or self.stopping or platform is None or chat in platform._active_sessions)

    async def wake(self, source: Any, text: str) -> None:
        """Start a turn, in the way that Hermes reports a finished background process."""
        event = MessageEvent(text=text, source=source, internal=True)
        await self._runner._adapter_for_source(source).handle_message(event)
