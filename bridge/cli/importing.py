"""A command's imports, which are most of its start."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def kept_from_collector() -> Iterator[None]:
    """Pause the garbage collector, and then exempt all that exists from later collections.

    Modules are never freed. Scanning them, as they load and again at exit, makes imports 50% slower.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if was_enabled:
            gc.enable()
