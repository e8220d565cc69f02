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
        ("_MEDIA:{}/a.png_", "", ["a.png"]),
        ("__MEDIA:{}/gone for good.png__", "", ["gone for good.png"]),
        ("See _MEDIA:{}/gone.png_, please", "See, please", ["gone.png"]),
        ("See ***MEDIA:{}/a.png***.", "See.", ["a.png"]),
        ("MEDIA:{}/gone_", "", ["gone_"]),
        ("Here: `MEDIA:{}/my chart.png`.", "Here:.", ["my chart.png"]),
        ('Here it is.\n"MEDIA:{}/a.png"', "Here it is.", ["a.png"]),
        ("```py\nx = 1```\nMEDIA:{}/a.png\n```\ny\n```", "```py\nx = 1```\n```\ny\n```", ["a.png"]),
        ("Run ```sh\nls\n```\nMEDIA:{}/a.png\n```\ny\n```", "Run ```sh\nls\n```\n```\ny\n```", ["a.png"]),
        ("```\nnever closed\nMEDIA:{}/a.png", "```\nnever closed", ["a.png"]),
        ("Done.\r\nMEDIA:{}/a.png\r\nBye.", "Done.\r\nBye.", ["a.png"]),
        ("MEDIA:{}/a.png\uff0812 KB\uff09", "\uff0812 KB\uff09", ["a.png"]),
        ("图片MEDIA:{}/a.png。好的", "图片。好的", ["a.png"]),
    ],
)
def test_tag_is_taken_whether_or_not_its_file_is_there(tmp_path, text, left, names):
    for name in ("a.png", "my chart.png"):
        (tmp_path / name).touch()
    assert take_tags(text.format(tmp_path)) == (left, [f"{tmp_path}/{name}" for name in names])


@pytest.mark.parametrize(
    ("text", "left", "path"),
    [
        ("MEDIA:out.png", "", "out.png"),
        ("MEDIA:my chart.png", "", "my chart.png"),
        ("_MEDIA:./out/a.tar.gz_", "", "./out/a.tar.gz"),
        ("see MEDIA:out.png.", "see.", "out.png"),
        ('see MEDIA:"my chart.png" now', "see now", "my chart.png"),
        ("MEDIA:out.png comes from data.csv", " comes from data.csv", "out.png"),
    ],
)
def test_tag_with_a_relative_path_is_taken_so_that_it_is_reported(text, left, path):
    assert take_tags(text) == (left, [path])


@pytest.mark.parametrize(
    "text",
    [
        f'x = "MEDIA:{__file__}"',
        f'{{"tag": "see MEDIA:{__file__}"}}',
        "Write `MEDIA:/path/to/file.png` to attach it.",
        "`MEDIA:/path/to/file.png`",
        f"Run `echo MEDIA:{__file__}` to attach it.",
        f"> MEDIA:{__file__}",
        f"```\n```py\nMEDIA:{__file__}\n```",
        f"````\n```\nMEDIA:{__file__}\n```\n````",
        f"~~~\n  ^^~~~\nMEDIA:{__file__}\n~~~",
        f'[\n"MEDIA:{__file__}"\n]',
        f'{{"tag":\n\n"MEDIA:{__file__}"\n}}',
        f"SOCIAL_MEDIA:{__file__}",
        "MEDIA: news.com",
        "MEDIA:https://pictures.test/a.png",
        "MEDIA:version 1.2",
        'MEDIA:"the press"',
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
