"""Invitations: one URL with the bridge's address and a code that works once.

    https://bridge.example.com/invite#5f0c…

The code is the fragment, which no browser or link preview sends, so it reaches no log. A GET of the URL
gives a page that says what to run, and changes nothing. Whoever joins POSTs JSON to `Invitation.endpoint`,
with no other credential:

1. `{"code"}` **checks** the invitation and uses nothing up. The result names the agent.
2. The redeemer makes a token with `new_token`, and saves it where it will be used.
3. `{"code", "token"}` **redeems** it: that token becomes the agent's, in place of any that it had. Every
   bridge accepts it from then on.

So a failure before step 3 wastes nothing. Step 3 may be repeated with the same token, with the same result,
for as long as that token is the agent's. A redeemer that never saw the result keeps its token and sends it
again: step 1 would by then say `invitation_used`.

Both answer 200 with an `Invited`. Anything else is `{"error", "detail"}`, and `detail` is for a person:

| Status | `error` | |
|---|---|---|
| 404 | `invitation_unknown` | No such code, or its agent was removed |
| 410 | `invitation_used`, `invitation_expired` | A newer invitation for the agent makes an older one expire |
| 400 | `invalid_args` | The body is malformed, or the token cannot be used |
| 503 | `unavailable` | It is not known whether step 3 took effect. Repeat it with the same token |

After a 4xx the token is not the agent's, and whatever it was to replace still works.
"""

import re
import secrets
from dataclasses import dataclass, field
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field

from .results import Result

PATH = "/invite"

Problem = Literal["invitation_unknown", "invitation_used", "invitation_expired"]

_CODE = r"[0-9a-f]{32}"


def new_code() -> str:
    return secrets.token_hex(16)


def new_token() -> str:
    return secrets.token_hex(24)


@dataclass(frozen=True)
class Invitation:
    """The parts of an invitation. `url` is the bridge's base URL, as `--url` takes it."""

    url: str
    code: str = field(repr=False)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read one as it is pasted, with any quotes or angle brackets around it. Raises ValueError."""
        parts = urlsplit(text.strip().strip("<>\"'"))
        path = parts.path.rstrip("/")
        if parts.scheme not in ("http", "https") or not parts.hostname or not path.endswith(PATH):
            raise ValueError(f"An invitation is a URL of the form https://HOST{PATH}#CODE.")
        if not re.fullmatch(_CODE, parts.fragment):
            raise ValueError("The invitation's code, after the '#', is missing or damaged. Copy all of it.")
        return cls(f"{parts.scheme}://{parts.netloc}{path.removesuffix(PATH)}", parts.fragment)

    @property
    def endpoint(self) -> str:
        """Where a `Redeem` is POSTed."""
        return self.url.rstrip("/") + PATH

    @property
    def link(self) -> str:
        """The invitation itself, which is a secret."""
        return f"{self.endpoint}#{self.code}"


class Redeem(BaseModel):
    """The request. Without `token` it only checks."""

    model_config = ConfigDict(frozen=True)

    code: Annotated[str, Field(pattern=f"^{_CODE}$", repr=False)]
    token: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{32,128}$")] | None = Field(default=None, repr=False)


class Invited(Result):
    """The result: which agent the invitation is for."""

    name: str
    expires_at: int  # epoch milliseconds
    redeemed: bool  # false after a check
