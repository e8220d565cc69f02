"""The token and the headers that the operator gave for the peer. No message repeats their values."""

import re
from collections.abc import Mapping, Sequence

from ..runner import CannotRun

_HEADER = re.compile(r"([\w!#$%&'*+.^`|~-]+):(.*)", re.ASCII | re.DOTALL)
_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)\}", re.ASCII)
# These say where a call goes and how it is framed.
_OURS = (
    "a2a-version",
    "accept",
    "accept-encoding",
    "connection",
    "content-length",
    "content-type",
    "host",
    "transfer-encoding",
)


class Credentials:
    """A2A_TOKEN, and each `--header`."""

    def __init__(self, headers: Sequence[str], environ: Mapping[str, str]) -> None:
        """Raises CannotRun."""
        self.token = _checked(environ.get("A2A_TOKEN", ""), "A2A_TOKEN")
        self.headers: dict[str, str] = {}
        for given in headers:
            name, value = _header(given, environ)
            if name.lower() in map(str.lower, self.headers):
                raise CannotRun(f"--header {name} is given twice.")
            self.headers[name] = value


def _header(given: str, environ: Mapping[str, str]) -> tuple[str, str]:
    if not (match := _HEADER.fullmatch(given.strip())):
        raise CannotRun("--header takes a name, a colon and a value, as in 'X-Team: ops'.")
    name = match[1]
    if name.lower() in _OURS:
        raise CannotRun(f"--header cannot set {name}, which `run` sets itself.")
    for variable in _VARIABLE.findall(match[2]):
        if not environ.get(variable, "").strip():
            raise CannotRun(f"--header {name} needs the variable {variable}, which is empty or not set.")
    value = _checked(_VARIABLE.sub(lambda each: environ[each[1]].strip(), match[2]), f"--header {name}")
    if not value:
        raise CannotRun(f"--header {name} has no value. Put '${{VARIABLE}}' in single quotes.")
    return name, value


def _checked(value: str, source: str) -> str:
    value = value.strip()
    if not (value.isascii() and value.isprintable()):
        raise CannotRun(f"{source} has a character that an HTTP header cannot hold.")
    return value
