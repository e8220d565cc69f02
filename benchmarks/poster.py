"""A bare HTTP client, so that on a small machine the load costs little beside what it measures."""

import asyncio

import httptools

from bridge.protocol.json_codec import decode, encode


def rpc(method, params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def last_json(body):
    """Read a body that is JSON, or a stream of events."""
    is_json = body.lstrip().startswith((b"{", b"["))
    return decode(body if is_json else (b"\n" + body).rpartition(b"\ndata: ")[2].partition(b"\n")[0])


class Connection(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport = transport
        self._parser = httptools.HttpResponseParser(self)
        self._answer = None

    def data_received(self, data):
        self._parser.feed_data(data)

    def connection_lost(self, error):
        if self._answer and not self._answer.done():
            self._answer.set_exception(ConnectionError("the server closed the connection"))

    def on_body(self, chunk):
        self._body += chunk

    def on_message_complete(self):
        if not self._parser.should_keep_alive():
            self.transport.close()
        if not self._answer.cancelled():
            self._answer.set_result(self._body)

    def exchange(self, request):
        self._body, self._answer = b"", asyncio.get_running_loop().create_future()
        self.transport.write(request)
        return self._answer


class Poster:
    """Posts JSON to one loopback URL, over as many kept-alive connections as there are calls at once."""

    def __init__(self, port, path, headers, idle=None):
        """Posters that are given one `idle` list share their connections."""
        lines = [f"POST {path} HTTP/1.1", "Host: 127.0.0.1", "Content-Type: application/json", *headers]
        self._head = "\r\n".join(lines).encode() + b"\r\n%sContent-Length: %d\r\n\r\n%s"
        self._port = port
        self._idle = [] if idle is None else idle

    async def call(self, method, params, more_headers=""):
        """Return the result of a JSON-RPC call."""
        return last_json(await self.post(encode(rpc(method, params)), more_headers))["result"]

    async def post(self, body, more_headers=""):
        """Return the response's body, whatever its status."""
        while self._idle and self._idle[-1].transport.is_closing():
            self._idle.pop()
        if self._idle:
            connection = self._idle.pop()
        else:
            loop = asyncio.get_running_loop()
            _, connection = await loop.create_connection(Connection, "127.0.0.1", self._port)
        answer = await connection.exchange(self._head % (more_headers.encode(), len(body), body))
        self._idle.append(connection)
        return answer

    def close(self):
        for connection in self._idle:
            connection.transport.close()
