"""What the tests of data and schemas share."""

from contextlib import asynccontextmanager

from bridge.relay.answers.schemas import Schemas


@asynccontextmanager
async def running_schemas():
    schemas = Schemas()
    try:
        yield schemas
    finally:
        await schemas.close()


def nested(depth):
    value = {}
    for _ in range(depth - 1):
        value = {"a": value}
    return value
