"""A Hermes platform for people: messages come in on a loopback port, and what the bot says goes to a file."""

import asyncio
import json
import os
import uuid


def register(ctx):
    from gateway.config import Platform
    from gateway.platforms.base import BasePlatformAdapter, MessageEvent, SendResult
    from hermes_constants import get_hermes_home

    (get_hermes_home() / "chat.loaded").touch()

    class Chat(BasePlatformAdapter):
        def __init__(self, config):
            super().__init__(config, Platform("chat"))
            self.home = get_hermes_home()
            if name := os.environ.get("CHAT_TAKES_AWAY"):  # as a later Hermes might
                from gateway.run import GatewayRunner

                delattr(next(each for each in GatewayRunner.__mro__ if name in vars(each)), name)

        async def connect(self, **_):
            port = int((self.home / "chat.port").read_text())
            self.server = await asyncio.start_server(self.hear, "127.0.0.1", port)
            self._mark_connected()
            return True

        async def disconnect(self):
            self.server.close()

        async def hear(self, reader, writer):
            message = json.loads(await reader.read())
            writer.close()
            source = self.build_source(
                chat_id=message["chat"], user_id=message["user"], chat_type=message["kind"]
            )
            await self.handle_message(MessageEvent(text=message["text"], source=source))

        async def send(self, chat_id, content, *_, **__):
            with open(self.home / "chat.log", "a") as log:
                log.write(json.dumps({"chat": chat_id, "text": content}) + "\n")
            return SendResult(success=True, message_id=uuid.uuid4().hex)

        async def get_chat_info(self, chat_id):
            return {"name": chat_id, "type": "dm"}

    def policy(tool_name, args, **_):
        if tool_name == "reply" and "against policy" in str(args):
            return {"action": "block", "message": "Blocked."}
        return None

    ctx.register_hook("pre_tool_call", policy)
    ctx.register_platform(
        name="chat",
        label="Chat",
        adapter_factory=Chat,
        check_fn=lambda: True,
        allowed_users_env="CHAT_ALLOWED_USERS",
    )
