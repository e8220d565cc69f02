import json

import pytest

from bridge.a2a_parts import FilePart, Parts, read_parts


def test_what_is_written_as_parts_is_read_back():
    files = [FilePart("a.csv", "text/csv", b"\xff\x00"), FilePart("b.png", "image/png", "https://b.test/")]
    parts = Parts("Hello", {"pr": 7}, files)
    assert read_parts(parts.as_json()) == parts
    assert Parts(None, None, []).as_json() == [{"text": ""}]


@pytest.mark.parametrize(
    ("values", "data"),
    [
        ([{"n": 42.0, "x": [0.5, -3.0, 1e300], "s": "1.0"}], '{"n": 42, "x": [0.5, -3, 1e+300], "s": "1.0"}'),
        ([[1, 2]], '{"parts": [[1, 2]]}'),
        ([None], '{"parts": [null]}'),
        ([{"a": 1}, {"a": 2}], '{"parts": [{"a": 1}, {"a": 2}]}'),
    ],
)
def test_data_parts_become_one_object_with_its_integers(values, data):
    assert json.dumps(read_parts({"data": value} for value in values).data) == data


@pytest.mark.parametrize("raw", ["+/8=", "-_8", "+/\r\n8="])
def test_bytes_may_be_in_any_form_of_base64_and_get_a_name(raw):
    (file,) = read_parts([{"raw": raw, "media_type": "image/PNG; q=1"}]).files
    assert file == ("file-1.png", "image/png", b"\xfb\xff")


@pytest.mark.parametrize(
    ("part", "cause"),
    [
        ("text", "not an object"),
        ({}, "one of text, data, raw and url"),
        ({"text": "a", "raw": "YQ=="}, "one of text, data, raw and url"),
        ({"text": 5}, "text: Input should be a valid string"),
        ({"raw": "?"}, "not base64"),
        ({"raw": "", "mediaType": "csv"}, "like text/csv"),
        ({"raw": "", "filename": "a" * 256}, "at most 255"),
    ],
)
def test_a_bad_part_is_named_with_its_cause(part, cause):
    with pytest.raises(ValueError, match=f"Part 2 .*{cause}"):
        read_parts([{"text": "fine"}, part])
