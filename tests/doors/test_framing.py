"""The bridge frames its own WebSocket messages."""

import pytest
from websockets.frames import Frame, Opcode

from bridge.edge.http.traffic import text_frame


@pytest.mark.parametrize("size", [0, 1, 125, 126, 127, 2**16 - 1, 2**16, 900 * 1024])
def test_a_message_is_framed_as_the_websockets_library_frames_it(size):
    text = b"x" * size
    assert text_frame(text) == Frame(Opcode.TEXT, text).serialize(mask=False)
