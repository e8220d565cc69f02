"""Loopback ports that no other test process will be given."""

import fcntl
import os
import random
import socket
import tempfile
from pathlib import Path

# Below the ephemeral range, so that no outgoing connection takes a port while its server restarts.
PORTS = range(12000, 32000)

_ledger = os.open(
    Path(tempfile.gettempdir(), f"hermes-bridge-ports-{os.getuid()}"), os.O_RDWR | os.O_CREAT, 0o600
)
# Tests seed the global generator.
_untried = random.SystemRandom().sample(PORTS, len(PORTS))


def free_port():
    """Return a free port, reserved until this process ends by a lock on its byte of a shared file."""
    while True:
        port = _untried.pop()
        try:
            fcntl.lockf(_ledger, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            continue
        return port
