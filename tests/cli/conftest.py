from tests.asks.conftest import asker, bridge, target, third

__all__ = ["asker", "bridge", "target", "third"]
