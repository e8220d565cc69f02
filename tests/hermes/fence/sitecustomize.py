"""Holds a Hermes process to loopback, and writes down anything that it refused."""

import os
import sys

LOOPBACK = (None, "", "localhost", "127.0.0.1", "::1", b"localhost", b"127.0.0.1")


def fence(event, args):
    if event in ("socket.connect", "socket.sendto") and isinstance(args[1], tuple):
        host = args[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = args[0]
    else:
        return
    if host not in LOOPBACK:
        with open(os.environ["FENCE_LOG"], "a") as log:
            print(event, host, file=log)
        raise OSError(f"{host} is beyond loopback")


sys.addaudithook(fence)
