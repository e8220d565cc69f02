"""Checking an agent's JSON."""

import gc
import weakref
from contextlib import suppress

from bridge.protocol.content import MAX_DEPTH, check_object


class Watched(dict):
    """A plain dict cannot be referred to weakly."""


def test_data_that_is_refused_for_its_depth_is_freed_at_once():
    data = {}
    for _ in range(MAX_DEPTH + 1):
        data = Watched(inner=data)
    watched = weakref.ref(data)
    gc.disable()
    try:
        with suppress(ValueError):
            check_object(data)
            raise AssertionError("it was not refused")
        del data
        assert watched() is None
    finally:
        gc.enable()
