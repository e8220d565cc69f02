"""A TCP relay between a client and the test's bridge, which can fail as a network does."""

import asyncio
from contextlib import suppress
from urllib.parse import urlsplit


class Proxy:
    def __init__(self, url):
        self._target = urlsplit(url)
        self._writers = set()
        self._tasks = set()
        self.down = False
        self.attempts = 0
        self.cut_at = None  # bytes from the bridge that are lost, once, with the connection
        self.frozen = False  # open connections carry nothing more, and do not close

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        port = self._server.sockets[0].getsockname()[1]
        self.url = self._target._replace(netloc=f"127.0.0.1:{port}").geturl()
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.cut()
        await asyncio.gather(*self._tasks)

    def cut(self, *, stay_down=False):
        self.down = stay_down
        while self._writers:
            self._writers.pop().transport.abort()

    async def _accept(self, reader, writer):
        self._tasks.add(asyncio.current_task())
        self.attempts += 1
        self.frozen = False
        if self.down:
            writer.close()
            return
        far_reader, far_writer = await asyncio.open_connection(self._target.hostname, self._target.port)
        self._writers |= {writer, far_writer}
        await asyncio.gather(self._copy(reader, far_writer, False), self._copy(far_reader, writer, True))

    async def _copy(self, reader, writer, from_bridge):
        with suppress(OSError):
            while data := await reader.read(65536):
                if from_bridge and self.cut_at and self.cut_at in data:
                    self.cut_at = None
                    self.cut()
                elif not self.frozen:
                    writer.write(data)
        writer.close()
