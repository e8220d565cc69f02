"""A response that is read from NATS while it is sent."""

import logging
from collections.abc import AsyncIterable, Mapping

from starlette.responses import StreamingResponse
from starlette.types import Send

from ...bus.errors import Unavailable
from ...bus.readers import reading_for
from ...relay.accounts.account import Account

logger = logging.getLogger("bridge")


class Download(StreamingResponse):
    """Waits for one of its account's downloads, and may fail after its headers have been sent."""

    def __init__(self, account: Account, content: AsyncIterable[bytes], headers: Mapping[str, str]) -> None:
        super().__init__(content, headers=headers)
        self._account = account

    async def stream_response(self, send: Send) -> None:
        await self._account.downloads.acquire()
        try:
            with reading_for(self._account.name):
                await super().stream_response(send)
        except Unavailable as error:
            # It is too late to change the status. The client sees a body that ends too soon.
            logger.error("A download was cut short: %s", error)
        finally:
            self._account.downloads.release()
