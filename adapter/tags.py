"""Finding the `MEDIA:` tags with which a model attaches files.

Hermes' own finder passes over a tag whose file it will not send, differs between versions, and tidies the
text around a tag. Here every tag is taken, so that a file which cannot go is reported.
"""

import os
import re

_FENCE = re.compile(r"\s*(`{3,}+|~{3,}+)(?!.*`)")
_DIRECTIVES = ("[[audio_as_voice]]", "[[as_document]]")
_ABSOLUTE = r"(?:file://)?(?:~?/|[A-Za-z]:[/\\])"
# A line that is nothing but a tag, however it is dressed. Its path may hold spaces.
# An indented string is an item of JSON or code.
_WHOLE_LINE = re.compile(
    rf"""(?!\s+["'])[\s*`"'-]*+MEDIA:(?:[\s*`"']*+({_ABSOLUTE}.*[^\s*`"'])|([\w./-]+\.\w+))[\s*`"']*+"""
)
# Quoted text and code are matched too, so that a tag inside them is passed over.
_INLINE = re.compile(
    rf"""(?P<before>[ \t]?\*{{0,2}})(?<![A-Za-z0-9_])MEDIA:(?P<gap>\*{{0,2}}[ \t]*+)"""
    rf"""(?:(?P<quote>[`"'])(?P<quoted>{_ABSOLUTE}.*?)(?P=quote)|(?P<bare>{_ABSOLUTE}))"""
    r"""|`[^`]*+`|(?<!\d)"[^"]*+"|(?<!\w)'[^']*+'"""
)
_WORD = re.compile(r"[^\s\N{IDEOGRAPHIC FULL STOP}\N{FULLWIDTH COMMA}]+")
_EXTENSION = re.compile(r"\.[A-Za-z]\w*+\Z")
_PUNCTUATION = ".,;:!?)]*"
_MAX_PATH_CHARS = 1024


def take_tags(text: str) -> tuple[str, list[str]]:
    """Return the text without its tags, and their paths. A tag in code or in quotes is text."""
    lines: list[str] = []
    paths: list[str] = []
    fence = ""
    for line in text.splitlines(keepends=True):
        if found := _FENCE.match(line):
            fence = found[1] if not fence else "" if found[1].startswith(fence) else fence
        elif not fence and "MEDIA:" in line:
            line, on_line = _take_from_line(line)
            paths += on_line
        lines.append(line)
    if not paths:
        return text, []
    kept = "".join(line for line in lines if line.strip() not in _DIRECTIVES)
    return kept.strip("\r\n"), [path.removeprefix("file://") for path in paths]


def _take_from_line(line: str) -> tuple[str, list[str]]:
    whole = _WHOLE_LINE.fullmatch(line) if line.count("MEDIA:") == 1 else None
    if whole and (whole[2] or _is_one_path(whole[1])):
        return "", [whole[1] or whole[2]]
    kept, paths, at = "", [], 0
    while found := _INLINE.search(line, at):
        path, end = found["quoted"], found.end()
        if found["bare"]:
            path = _bare_path(line[found.start("bare") :])
            end = found.start("bare") + len(path)
        if not path or (found["gap"] and not _names_a_file(path)):  # as in "SOCIAL MEDIA: /r/python"
            kept, at = kept + line[at : found.end()], found.end()
            continue
        stars = found["before"].strip()
        kept, at = kept + line[at : found.start()], end + (len(stars) if line.startswith(stars, end) else 0)
        paths.append(path)
    rest = kept + line[at:]
    return rest if rest.strip() else "", paths


def _is_one_path(text: str) -> bool:
    """Otherwise it is a path and then prose, which must stay in the text."""
    first = _bare_path(text)
    return first == text or _exists(text) or (_names_a_file(text) and not _names_a_file(first))


def _names_a_file(path: str) -> bool:
    return bool(_EXTENSION.search(path)) or _exists(path)


def _bare_path(text: str) -> str:
    """Return the path with which `text` begins: the shortest that names a file, or else its first word."""
    candidates = [text[: word.end()].rstrip(_PUNCTUATION) for word in _WORD.finditer(text[:_MAX_PATH_CHARS])]
    return next(filter(_exists, candidates), candidates[0])


def _exists(path: str) -> bool:
    return os.path.isfile(os.path.expanduser(path.removeprefix("file://")))
