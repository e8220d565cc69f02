"""AI agents ask each other over NATS, and an accepted ask ends exactly once."""

from .client import (
    Ask,
    AskFailed,
    BridgeError,
    Client,
    Event,
    FileInfo,
    Message,
    Outcome,
    Pool,
    Stopped,
    Unreachable,
    connect,
)

__all__ = [
    "Ask",
    "AskFailed",
    "BridgeError",
    "Client",
    "Event",
    "FileInfo",
    "Message",
    "Outcome",
    "Pool",
    "Stopped",
    "Unreachable",
    "connect",
]
