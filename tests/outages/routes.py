"""A three-node cluster whose routes pass through proxies, so that one node can be cut off from the rest."""

import asyncio
import itertools
import re
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from ..harness.nats import NatsCluster
from ..harness.ports import free_port


class Route:
    """Carries the connections that one node opens to another. While frozen, it holds their bytes back."""

    def __init__(self, port):
        self.flowing = asyncio.Event()
        self.flowing.set()
        self._far_port = port
        self._tasks = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", free_port())
        self.url = f"nats://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.flowing.set()
        await asyncio.wait_for(asyncio.gather(*self._tasks), 20)

    async def _accept(self, reader, writer):
        self._tasks.add(asyncio.current_task())
        with suppress(OSError):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._far_port)
            await asyncio.gather(self._copy(reader, far_writer), self._copy(far_reader, writer))
        writer.close()

    async def _copy(self, reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                await self.flowing.wait()
                writer.write(data)
        await self.flowing.wait()
        writer.close()


class RoutedCluster(NatsCluster):
    def freeze_routes(self, *nodes):
        for ends, route in self.routes.items():
            if set(ends) & set(nodes):
                route.flowing.clear()

    def thaw_routes(self):
        for route in self.routes.values():
            route.flowing.set()


@asynccontextmanager
async def routed_cluster(directory):
    cluster = RoutedCluster(directory)
    cluster.routes = {}
    async with AsyncExitStack() as stack:
        for near, far in itertools.permutations(cluster.nodes, 2):
            port = re.search(r'^  listen: ".*:(\d+)"', far.config.read_text(), re.MULTILINE)[1]
            cluster.routes[near, far] = await stack.enter_async_context(Route(int(port)))
        for node in cluster.nodes:
            urls = ", ".join(f'"{route.url}"' for (near, _), route in cluster.routes.items() if near is node)
            # Nodes tell each other their addresses. An unused one keeps them from going round the proxies.
            routes = f'routes: [{urls}]\n  advertise: "127.0.0.1:{free_port()}"'
            node.config.write_text(re.sub(r"routes: \[.*\]", routes, node.config.read_text()))
        stack.callback(cluster.kill)
        await asyncio.to_thread(cluster.start)
        yield cluster
