"""A command's imports, which are most of its start."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def kept_from_collector() -> Iterator[None]:
    """What is imported stays. Scanning it, as it grows and again at exit, would add half to the time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
