"""Finding the `MEDIA:` tags with which a model attaches files.

Hermes' own finder passes over a tag whose file it will not send, differs between versions, and tidies the
text around a tag. Here every tag is taken, so that a file which cannot go is reported.
"""

import os
import re
import string
from collections.abc import Iterator

_OPENING_FENCE = re.compile(r"\s*+(`{3,}+|~{3,}+)[^`]*+|[^`]*+(`{3,}+)\w*+\s*+")
_DIRECTIVES = ("[[audio_as_voice]]", "[[as_document]]")
_ABSOLUTE = r"(?:file://)?(?:~?/|[A-Za-z]:[/\\])"
_SUFFIX = r"\.\d?[A-Za-z]\w*+"
# A line that is nothing but a tag, however it is dressed. Its path may hold spaces.
_WHOLE_LINE = re.compile(r"""(?P<marks>[\s*_`"'-]*+)MEDIA:(?P<gap>[\s*_`"']*+)(?P<path>.*+)\s*+""")
_RELATIVE = re.compile(rf"[\w./-][\w ./()-]*{_SUFFIX}")
# A string that is indented, or comes after one of these, is an item of JSON or code.
_BEFORE_AN_ITEM = ("[", "{", "(", ",", ":")
# Quoted text and code are matched too, so that a tag inside them is passed over.
_INLINE = re.compile(
    r"""[ \t]?(?:(?P<marks>\*{1,3}|(?<![A-Za-z0-9_])_{1,3})|(?<![A-Za-z0-9_]))"""
    rf"""(?:`MEDIA:[ \t]*+(?P<code>{_ABSOLUTE}[^`]*+)`|MEDIA:(?P<gap>[*_]{{0,3}}[ \t]*+)"""
    rf"""(?:(?P<quote>[`"'])(?P<quoted>.*?)(?P=quote)|(?P<bare>{_ABSOLUTE}|[\w./-]+{_SUFFIX})))"""
    r"""|`[^`]*+`|(?<!\d)"[^"]*+"|(?<!\w)'[^']*+'"""
)
# Chinese and Japanese put no space before or after their punctuation.
_WORD = re.compile(r"[^\s\u3001\u3002\u3008-\u3011\uff01\uff08\uff09\uff0c\uff1a\uff1b\uff1f]+")
_EXTENSION = re.compile(rf"{_SUFFIX}\Z")
_PUNCTUATION = ".,;:!?)]*"
_MAX_PATH_CHARS = 1024


def take_tags(text: str) -> tuple[str, list[str]]:
    """Return the text without its tags, and their paths. A tag in code, a string or a block quote is text."""
    lines: list[str] = []
    paths: list[str] = []
    previous = ""
    for line, is_fenced in _lines(text):
        left = line
        if "MEDIA:" in line and not is_fenced and not line.startswith(">"):
            left, on_line = _take_whole_line(line, previous) or _take_from_line(line)
            paths += on_line
        lines.append(left)
        previous = line.rstrip() or previous
    if not paths:
        return text, []
    kept = "".join(line for line in lines if line.strip() not in _DIRECTIVES)
    return kept.strip("\r\n"), [path.removeprefix("file://") for path in paths]


def _lines(text: str) -> Iterator[tuple[str, bool]]:
    """Yield each line, and whether it is in a fence. As in Hermes, a fence that never closes is none."""
    fence = ""
    inside: list[str] = []
    for line in text.splitlines(keepends=True):
        if not fence:
            yield line, False
            if opening := _OPENING_FENCE.fullmatch(line):
                fence = opening[1] or opening[2]
            continue
        inside.append(line)
        if _closes(fence, line):
            yield from ((each, True) for each in inside)
            fence, inside = "", []
    yield from ((each, False) for each in inside)


def _closes(fence: str, line: str) -> bool:
    """Models also put the closing backticks at the end of the code's last line."""
    code = line.strip().rstrip(fence[0])
    return line.rstrip().endswith(fence) and (not code or (fence[0] == "`" and fence not in code))


def _take_whole_line(line: str, previous: str) -> tuple[str, list[str]] | None:
    found = _WHOLE_LINE.fullmatch(line) if line.count("MEDIA:") == 1 else None
    if found is None:
        return None
    marks = found["marks"]
    if marks.lstrip().startswith(('"', "'")) and (marks[0].isspace() or previous.endswith(_BEFORE_AN_ITEM)):
        return None
    path = found["path"].rstrip(f"{string.whitespace}*`\"'{marks.replace('-', '')}")
    is_tag = _is_path(path, found["gap"]) and (_exists(path) if "`" in marks else _is_one_path(path))
    return ("", [path]) if is_tag else None


def _take_from_line(line: str) -> tuple[str, list[str]]:
    kept, paths, at = [], [], 0
    while found := _INLINE.search(line, at):
        marks, path, end = found["marks"] or "", found["quoted"] or found["code"], found.end()
        if found["bare"]:
            start = found.start("bare")
            path = _bare_path(line[start : start + _MAX_PATH_CHARS], marks)
            end = start + len(path)
        if path and _is_inline_tag(found, path):
            kept.append(line[at : found.start()])
            at = end + (len(marks) if line.startswith(marks, end) else 0)
            paths.append(path)
        else:
            kept.append(line[at : found.end()])
            at = found.end()
    rest = "".join(kept) + line[at:]
    return rest if rest.strip() else "", paths


def _is_inline_tag(found: re.Match[str], path: str) -> bool:
    if found["code"]:  # as in Hermes, it is an example unless the file is there
        return _exists(path)
    # With a gap it may be prose, as in "SOCIAL MEDIA: /r/python".
    return _is_path(path, found["gap"]) and (not found["gap"] or _names_a_file(path))


def _is_path(text: str, gap: str) -> bool:
    """A relative path cannot be sent, but is reported. After a space it is prose, as in "MEDIA: news.com"."""
    return bool(re.match(_ABSOLUTE, text) or (_RELATIVE.fullmatch(text) and not re.search(r"\s", gap)))


def _is_one_path(text: str) -> bool:
    """Otherwise it is a path and then prose, which must stay in the text."""
    first = _bare_path(text)
    return first == text or _exists(text) or (_names_a_file(text) and not _names_a_file(first))


def _names_a_file(path: str) -> bool:
    return bool(_EXTENSION.search(path)) or _exists(path)


def _bare_path(text: str, marks: str = "") -> str:
    """Return the path with which `text` begins: the shortest that names a file, or else its first word."""
    words = _WORD.finditer(text[:_MAX_PATH_CHARS])
    candidates = [text[: word.end()].rstrip(_PUNCTUATION + marks) for word in words]
    return next(filter(_exists, candidates), candidates[0])


def _exists(path: str) -> bool:
    return os.path.isfile(os.path.expanduser(path.removeprefix("file://")))
