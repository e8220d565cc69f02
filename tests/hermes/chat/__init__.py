"""A Hermes platform for people: messages come in on a loopback port, and what the bot says goes to a file."""

import asyncio
import json
import os
import uuid


def register(ctx):
    from gateway.config import Platform
    from gateway.platforms.base import BasePlatformAdapter, MessageEvent, SendResult

    class Chat(BasePlatformAdapter):
        async def connect(self, **_):
            self.server = await asyncio.start_server(self.hear, "127.0.0.1", int(os.environ["CHAT_PORT"]))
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
            with open(os.environ["CHAT_LOG"], "a") as log:
                log.write(json.dumps({"chat": chat_id, "text": content}) + "\n")
            return SendResult(success=True, message_id=uuid.uuid4().hex)

        async def get_chat_info(self, chat_id):
            return {"name": chat_id, "type": "dm"}

    ctx.register_platform(
        name="chat",
        label="Chat",
        adapter_factory=lambda config: Chat(config, Platform("chat")),
        check_fn=lambda: True,
        allowed_users_env="CHAT_ALLOWED_USERS",
    )
