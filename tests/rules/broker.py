"""As much of one nats-server as the relay uses, in memory, so that a test can own time and the order.

It knows nothing of asks. `test_broker` compares it with the real server. What that does under faults is the
chaos run's to test.
"""

import asyncio
import base64
import bisect
import itertools
import json
import math
import re
import time
from collections import deque
from datetime import UTC, datetime
from functools import cache
from typing import NamedTuple

from bridge.nats.reader import Delivery
from bridge.nats.wire import Wire

_LATENCIES = (0.001, 0.001, 0.002, 0.005, 0.02)


@cache
def _matcher(pattern):
    return re.compile(re.escape(pattern).replace(r"\*", "[^.]+").replace(">", ".+")).fullmatch


def _error(code):
    return {"error": {"code": 400, "err_code": code}}


def _status(inbox, text):
    return Delivery(inbox, "", f"NATS/1.0 {text}\r\n\r\n".encode(), b"")


class Message(NamedTuple):
    subject: str
    seq: int
    at: float
    headers: bytes
    data: bytes

    @property
    def size(self):
        return (34 if self.headers else 30) + len(self.subject) + len(self.headers) + len(self.data)

    def without_body(self):
        lines = self.headers[:-2] or b"NATS/1.0\r\n"
        return self._replace(headers=b"%sNats-Msg-Size: %d\r\n\r\n" % (lines, len(self.data)), data=b"")


def _timestamp(at):
    return datetime.fromtimestamp(at, UTC).isoformat()


class Stream:
    def __init__(self, config):
        self.config = {"num_replicas": 1} | config
        self.log = []  # all that was ever stored
        self.messages = []  # what has not been purged
        self.last = {}
        self.purged_at = {}  # by sequence
        self.consumers = {}

    def takes(self, subject):
        return any(_matcher(pattern)(subject) for pattern in self.config["subjects"])

    def store(self, subject, data, headers):
        last_seq = self.last[subject].seq if subject in self.last else 0
        if int(headers.get("Nats-Expected-Last-Subject-Sequence", last_seq)) != last_seq:
            return _error(10071)
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        block = f"NATS/1.0\r\n{lines}\r\n".encode() if headers else b""
        message = Message(subject, len(self.log) + 1, time.time(), block, data)
        self.log.append(message)
        self.messages.append(message)
        self.last[subject] = message
        if headers.get("Nats-Rollup") == "sub":
            self.purge(message.seq, subject)
        for consumer in self.consumers.values():
            consumer.serve()
        return {"seq": message.seq}

    def purge(self, seq=None, filter=None):
        matches = _matcher(filter or ">")
        gone = {m.seq for m in self.messages if m.seq < (seq or math.inf) and matches(m.subject)}
        self._remove(gone)
        return {"purged": len(gone)}

    def delete(self, seq, no_erase):
        if self.config.get("deny_delete") or seq in self.purged_at:
            return _error(10057)
        self._remove({seq})
        return {"success": True}

    def _remove(self, gone):
        self.purged_at |= dict.fromkeys(gone, time.time())
        self.messages = [message for message in self.messages if message.seq not in gone]
        self.last = {message.subject: message for message in self.messages}

    def state(self):
        state = {"messages": len(self.messages), "bytes": sum(message.size for message in self.messages)}
        state |= {"first_seq": len(self.log) + 1 if self.log else 0, "last_seq": len(self.log)}
        if self.messages:
            first, last = self.messages[0], self.log[-1]
            state |= {
                "first_seq": first.seq,
                "first_ts": _timestamp(first.at),
                "last_ts": _timestamp(last.at),
            }
        return state

    def since(self, seq, subject):
        start = bisect.bisect_left(self.messages, seq, key=lambda message: message.seq)
        return [message for message in self.messages[start:] if _matcher(subject)(message.subject)]

    def read(self, last_by_subj=None, next_by_subj=None, seq=1):
        message = self.last.get(last_by_subj)
        if next_by_subj:
            message = next(iter(self.since(seq, next_by_subj)), None)
        if not message:
            return _error(10037)
        parts = {"hdrs": message.headers, "data": message.data}
        found = {"subject": message.subject, "seq": message.seq, "time": _timestamp(message.at)}
        return {"message": found | {name: base64.b64encode(part).decode() for name, part in parts.items()}}


class Consumer:
    def __init__(self, stream, wire, config):
        self.wire = wire
        self._stream, self._config, self._next = stream, config, config["opt_start_seq"]
        self._counts = itertools.count(1)
        self._pulls = {}  # how many messages each may still bring, by its inbox
        self._held_until = self._held_after = 0

    def pull(self, inbox, batch, max_bytes, expires=0, no_wait=False):
        self._pulls[inbox] = batch
        self.serve()
        if no_wait:
            self._end(inbox, "404 No Messages" if self._pulls.get(inbox) == batch else "408 Request Timeout")
        else:
            asyncio.get_running_loop().call_later(expires / 1e9, self._expire, inbox)

    def hold(self, seconds, after):
        """Fall behind, as the consumer of a busy server does."""
        self._held_until, self._held_after = time.monotonic() + seconds, after
        self.serve()
        asyncio.get_running_loop().call_later(seconds + 0.001, self.serve)

    def serve(self):
        if not self._pulls:
            return
        due = deque(self._stream.since(self._next, self._config["filter_subject"] or ">"))
        last = self._held_after if time.monotonic() < self._held_until else math.inf
        while due and self._pulls and due[0].seq <= last:
            message, inbox = due.popleft(), next(iter(self._pulls))
            self._next = message.seq + 1
            self._pulls[inbox] -= 1
            if not self._pulls[inbox]:
                del self._pulls[inbox]
            if self._config["headers_only"]:
                message = message.without_body()
            ack = f"$JS.ACK.s.c.1.{message.seq}.{next(self._counts)}.{int(message.at * 1e9)}.{len(due)}"
            self.wire.hear(inbox, Delivery(message.subject, ack, message.headers, message.data))

    def delete(self):
        for inbox in list(self._pulls):
            self._end(inbox, "409 Consumer Deleted")

    def _expire(self, inbox):
        self._end(inbox, "408 Request Timeout")

    def _end(self, inbox, status):
        if self._pulls.pop(inbox, None):
            self.wire.hear(inbox, _status(inbox, status))


class Broker:
    def __init__(self, dice):
        self.dice = dice
        self.streams = {}
        self.wires = []
        self._names = itertools.count(1)

    def take(self, wire, subject, data, headers, reply):
        answer = None
        if subject.startswith("$JS.API."):
            answer = self._api(wire, subject.split(".")[2:], json.loads(data or "{}"), reply)
        elif stream := next((stream for stream in self.streams.values() if stream.takes(subject)), None):
            answer = stream.store(subject, data, headers or {})
        else:
            delivery = Delivery(subject, reply, b"", data)
            if not sum(other.hear(subject, delivery) for other in self.wires if other is not wire) and reply:
                wire.hear(reply, _status(reply, "503"))
        if reply and answer:
            wire.hear(reply, Delivery(reply, "", b"", json.dumps(answer).encode()))

    def delete_stream(self, name):
        for consumer in self.streams.pop(name).consumers.values():
            consumer.delete()
        return {"success": True}

    def _api(self, wire, words, body, reply):
        match words:
            case ["INFO"]:
                return {"streams": len(self.streams)}
            case ["STREAM", "CREATE", name]:
                self.streams.setdefault(name, Stream(body))
                return self._api(wire, ["STREAM", "INFO", name], {}, reply)
            case ["CONSUMER", "MSG", "NEXT", name, consumer]:
                if name in self.streams and consumer in self.streams[name].consumers:
                    return self.streams[name].consumers[consumer].pull(reply, **body)
                wire.hear(reply, _status(reply, "503"))
            case ["STREAM", *_, name] | ["CONSUMER", _, name, *_] if name not in self.streams:
                return _error(10059)
            case ["STREAM", "INFO", name]:
                stream = self.streams[name]
                info = {"config": stream.config, "state": stream.state(), "ts": _timestamp(time.time())}
                return info | {"cluster": {"leader": "memory"}}
            case ["STREAM", "DELETE", name]:
                return self.delete_stream(name)
            case ["STREAM", "PURGE", name]:
                return self.streams[name].purge(**body)
            case ["STREAM", "MSG", "DELETE", name]:
                return self.streams[name].delete(**body)
            case ["STREAM", "MSG", "GET", name]:
                return self.streams[name].read(**body)
            case ["CONSUMER", "CREATE", name]:
                stream = self.streams[name]
                consumer = f"c{next(self._names)}"
                stream.consumers[consumer] = Consumer(stream, wire, body["config"])
                return {"name": consumer}
            case ["CONSUMER", "INFO", _, _]:
                return _error(10014)  # there is no sink
            case ["CONSUMER", "DELETE", name, consumer]:
                self.streams[name].consumers.pop(consumer, None)
            case _:
                raise NotImplementedError(words)


class Direction:
    """One direction of a connection: late by chance, but in order."""

    def __init__(self, dice):
        self._dice = dice
        self._queue = deque()

    def carry(self, action):
        self._queue.append(action)
        asyncio.get_running_loop().call_later(self._dice.choice(_LATENCIES), lambda: self._queue.popleft()())


class BrokerWire(Wire):
    def __init__(self, broker, url, settings):
        super().__init__(url, settings)
        self._broker = broker
        self._out, self._in = Direction(broker.dice), Direction(broker.dice)
        self._listeners = [(_matcher(each.subject), each.listener) for each in self._subscriptions]

    async def connect(self):
        self._broker.wires.append(self)
        self.up.set()

    async def run(self):
        await asyncio.Event().wait()

    async def close(self):
        self.up.clear()

    def publish(self, subject, data, headers=None, reply=""):
        if self.up.is_set():
            self._out.carry(lambda: self._broker.take(self, subject, data, headers, reply))

    async def listen(self, subject, listener, queue=""):
        self._listeners.append(subscription := (_matcher(subject), listener))
        return subscription

    async def unsubscribe(self, subscription):
        self._listeners.remove(subscription)

    def hear(self, subject, delivery):
        """Return how many subscriptions it goes to."""
        listeners = [listener for matches, listener in self._listeners if matches(subject)]
        for listener in listeners:
            self._in.carry(lambda listener=listener: self.up.is_set() and listener(delivery))
        return len(listeners)
