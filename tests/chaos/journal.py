"""What each client did and was told, one JSON object a line. A line outlives a `kill -9` of its writer.

asked     message, sender, to            before the first attempt; the message is unique
told      message, and the outcome       every result of ask_agent, wait_for_answer and cancel_ask;
                                         `unsure` if a `pending` said that NATS was not answering
given     request_id, message, address   a bot received the ask; `once` if it must never get it again
replying  request_id, message, answer    before the first attempt; the answer is unique
replied   request_id, answer, ok         the receipt
fault     part, index, kind              just before a `kill` or a `pause`; `address` if the part is a bot
healed    part, index                    that member is running again
"""

import json
import os
import time


class Journal:
    def __init__(self, directory):
        self._path = directory / f"journal-{os.getpid()}.jsonl"

    def write(self, event, **fields):
        with self._path.open("a") as file:
            file.write(json.dumps({"event": event, "at": time.time(), **fields}) + "\n")


def read(directory):
    lines = (line for path in directory.glob("journal-*.jsonl") for line in path.read_text().splitlines())
    return sorted(map(json.loads, lines), key=lambda event: event["at"])
