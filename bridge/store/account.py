"""What the bridge needs of its NATS account, and what to tell the operator when that is not there."""

from ..config import Config
from ..nats.errors import NoResponders, Rejected, StartupError, StorageFull, TooFewReplicas, Unavailable
from ..nats.jetstream import NOT_ENABLED
from ..protocol.sizes import readable
from .subjects import Subjects

_MIB = 1024 * 1024
_INDEX_BYTES_PER_ASK = 1024  # of one that has a parent and continues a conversation
_TOO_MANY_STREAMS = 10027
_STREAM_TOO_LARGE = 10122


def stream_sizes(config: Config) -> dict[str, int]:
    """Return every stream, with the `max_bytes` that it gets in an account that requires one."""
    name = Subjects(config.nats.prefix).store
    history, files = config.history.max_bytes, config.limits.max_files_bytes
    return {
        # Retention lets history reach twice its limit when open asks fill it, or in a quiet agent's hour.
        name("history"): 2 * history + history // 8 + 16 * _MIB,
        # For short asks, the index takes nearly as much as history does.
        name("index"): 2 * min(history, config.history.max_asks * _INDEX_BYTES_PER_ASK) + 4 * _MIB,
        name("refusals"): 4 * _MIB,
        name("reserve"): 96 * _MIB,
        name("shares"): files // 32 + 4 * _MIB,
        name("uploads"): 4 * _MIB,
        f"OBJ_{name('files')}": files + 16 * _MIB,
        f"KV_{name('deadlines')}": history // 8 + 32 * _MIB,
        f"KV_{name('presence')}": 32 * _MIB,
        f"KV_{name('secrets')}": 8 * _MIB,
    }


def not_usable(error: Unavailable, config: Config) -> StartupError:
    return StartupError(f"JetStream is not usable: {error}. {advice(error, config)}")


def advice(error: Unavailable, config: Config) -> str:
    """Return what to do about an error that kept the bridge from using JetStream."""
    sizes, code = stream_sizes(config), error.code if isinstance(error, Rejected) else None
    if code in NOT_ENABLED:
        return "Enable JetStream for the bridge's account or, behind a leaf node, set nats.domain."
    if isinstance(error, TooFewReplicas):
        return "Start its other servers and give each room for a copy, or set nats.replicas to 1."
    if code == _TOO_MANY_STREAMS:
        return f"The bridge needs {len(sizes)} streams: raise the account's max_streams."
    if code == _STREAM_TOO_LARGE or isinstance(error, StorageFull):
        return (
            f"Where each stream must have a size, the bridge reserves {readable(sum(sizes.values()))} for "
            f"each replica, and {readable(max(sizes.values()))} for its largest stream. Raise the limits of "
            "the account or server, or lower history.max_bytes, limits.max_files_bytes or nats.replicas."
        )
    if isinstance(error, NoResponders):
        if domain := config.nats.domain:
            return f"Check that nats.domain, {domain!r}, is the domain of a server that is connected."
        return "Check that it is enabled on the server. Behind a leaf node, set nats.domain to the hub's."
    return (
        "Check that it is enabled, that a majority of a cluster is up, and that nats.replicas is no more "
        "than the number of servers."
    )
