import uvloop

from bridge.bus.nats.connection import Connection


def test_connection_closes_quietly_with_unsent_bytes_on_a_dead_socket(nats_server):
    async def scenario():
        connection = Connection()
        await connection.connect(nats_server.url, allow_reconnect=False)
        connection._flusher_task.cancel()
        await connection.publish("unsent", b"bytes")
        connection._transport._io_writer.transport.abort()
        await connection.close()
        return connection.is_closed

    assert uvloop.run(scenario())
