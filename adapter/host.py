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

    async def wake(self, chat: str, text: str) -> bool:
        """Start a turn, in the way that Hermes reports a finished background process.

        Returns False while the chat is busy, since its running turn may yet fetch the news itself.
        Raises LookupError if Hermes has forgotten the chat.
        """
        entries = await asyncio.to_thread(self._runner.session_store.list_sessions)
        source = next((entry.origin for entry in entries if entry.session_key == chat), None)
        if source is None:
            raise LookupError("Hermes has no such session")
        platform = self._runner._adapter_for_source(source)
        if self.starting or self.stopping or platform is None or chat in platform._active_sessions:
            return False
        await platform.handle_message(MessageEvent(text=text, source=source, internal=True))
        return True
