"""The ACP client: `bridge.client` in the source tree and a copy beside this file in a Hermes home."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bridge.client import Ask, AskFailed, BridgeError, Client, Stopped
    from bridge.protocol.arguments import Arguments
    from bridge.protocol.escaping import escape
    from bridge.protocol.operations import TOOLS, Operation
else:
    from .client import Ask, AskFailed, BridgeError, Client, Stopped
    from .protocol.arguments import Arguments
    from .protocol.escaping import escape
    from .protocol.operations import TOOLS, Operation

__all__ = [
    "TOOLS",
    "Arguments",
    "Ask",
    "AskFailed",
    "BridgeError",
    "Client",
    "Operation",
    "Stopped",
    "escape",
]
