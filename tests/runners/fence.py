"""`fence.py PORT,PORT COMMAND…` runs a program with no network but these ports of our loopback.

Inside a network namespace, a second copy listens on the ports, hands the sockets out, and becomes the
program. The first copy passes their connections on.
"""

import asyncio
import fcntl
import os
import socket
import struct
import sys
from contextlib import suppress
from functools import partial

SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def inside(channel, ports, *command):
    with socket.socket(fileno=int(channel)) as outside, socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
        listeners = [socket.create_server(("127.0.0.1", int(port))) for port in ports.split(",")]
        socket.send_fds(outside, [b"."], [listener.fileno() for listener in listeners])
    os.execvp(command[0], command)


async def copy(reader, writer):
    with suppress(ConnectionError):
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()
    writer.close()


async def pass_on(port, near_reader, near_writer):
    far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
    await asyncio.gather(copy(near_reader, far_writer), copy(far_reader, near_writer))


async def outside(*args):
    ours, theirs = socket.socketpair()
    again = [sys.executable, __file__, "--inside", str(theirs.fileno()), *args]
    program = await asyncio.create_subprocess_exec("unshare", "-rn", *again, pass_fds=[theirs.fileno()])
    theirs.close()
    for descriptor in socket.recv_fds(ours, 1, 16)[1]:
        listener = socket.socket(fileno=descriptor)
        await asyncio.start_server(partial(pass_on, listener.getsockname()[1]), sock=listener)
    os._exit(await program.wait())


if sys.argv[1] == "--inside":
    inside(*sys.argv[2:])
asyncio.run(outside(*sys.argv[1:]))
