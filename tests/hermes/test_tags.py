"""Which `MEDIA:` tags attach a file, and what is left of the text. These need no Hermes."""

import pytest

from adapter.tags import take_tags

from .samples import harmless


@pytest.mark.parametrize(
    ("text", "left", "names"),
    [
        ("Here.\nMEDIA:{}/a.png\n  End.", "Here.\n  End.", ["a.png"]),
        ("MEDIA: {}/my chart.png", "", ["my chart.png"]),
        ("MEDIA:{}/gone for good.png", "", ["gone for good.png"]),
        ("**MEDIA:{}/a.png**", "", ["a.png"]),
        ("`MEDIA:{}/a.png`", "", ["a.png"]),
        ("MEDIA:file://{}/a.png", "", ["a.png"]),
        ("See MEDIA:{}/a.png.", "See.", ["a.png"]),
        ("See **MEDIA:{}/a.png**, please", "See, please", ["a.png"]),
        ("It's here: MEDIA:{}/my chart.png and that's all", "It's here: and that's all", ["my chart.png"]),
        ("Here: MEDIA:{}/gone.py", "Here:", ["gone.py"]),
        ('Here: MEDIA:"{}/also gone.py"!', "Here:!", ["also gone.py"]),
        ("MEDIA:{0}/a.png MEDIA:{0}/gone.xyz", "", ["a.png", "gone.xyz"]),
        ("MEDIA:{}/a.png is the chart", " is the chart", ["a.png"]),
        ("MEDIA:{}/gone.png shows a total of 42.", " shows a total of 42.", ["gone.png"]),
        ("Chart: MEDIA: {}/gone.png", "Chart:", ["gone.png"]),
        ("Chart: **MEDIA:** {}/a.png", "Chart:", ["a.png"]),
        ("Chart: MEDIA:  {}/a.png", "Chart:", ["a.png"]),
        ('The 5" disk MEDIA:{}/a.png and the 3" one', 'The 5" disk and the 3" one', ["a.png"]),
        ("图片MEDIA:{}/a.png。好的", "图片。好的", ["a.png"]),
    ],
)
def test_tag_is_taken_whether_or_not_its_file_is_there(tmp_path, text, left, names):
    for name in ("a.png", "my chart.png"):
        (tmp_path / name).touch()
    assert take_tags(text.format(tmp_path)) == (left, [f"{tmp_path}/{name}" for name in names])


@pytest.mark.parametrize(
    "text",
    [
        f'x = "MEDIA:{__file__}"',
        f'{{"tag": "see MEDIA:{__file__}"}}',
        f"Write `MEDIA:{__file__}` to attach it.",
        f"```\nMEDIA:{__file__}\n```",
        "SOCIAL MEDIA: /r/python is busy",
        "- MEDIA: /r/python is busy",
        f'[\n  "MEDIA:{__file__}"\n]',
        "MEDIA: none",
        *harmless(seed=2, count=5),
    ],
)
def test_tag_in_code_or_quotes_and_what_only_looks_like_one_are_text(text):
    assert take_tags(text) == (text, [])
