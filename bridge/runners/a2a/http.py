"""HTTP to the peer: its own origin only, with its token, and with failures in the runner's words."""

import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager

import httpx

from ...client import AskFailed
from ...client.causes import cause
from ...protocol.addresses import is_loopback
from ...protocol.sizes import readable
from ..runner import CannotRun
from .credentials import Credentials

CALL_SECONDS = 20
# Room for a file of the bridge's default limit, in base64.
MAX_RESPONSE_BYTES = 150 * 1024 * 1024
_TRY_LATER = (429, 502, 503, 504)


class Unreachable(Exception):
    """The peer did not answer. Unless `is_unsent`, it may have got the request."""

    def __init__(self, why: str, *, is_unsent: bool = False) -> None:
        super().__init__(why)
        self.is_unsent = is_unsent


class Unauthorized(AskFailed):
    """The peer refused the token, or wants one."""


def checked_url(text: str, *, insecure: bool) -> httpx.URL:
    """Raises CannotRun. Its message never repeats the URL, which may hold a password."""
    url = parse_url(text.strip())
    if url is None or url.scheme not in ("http", "https") or not url.host:
        raise CannotRun("--a2a takes a URL that starts with https:// or http://.")
    if url.userinfo:
        raise CannotRun("The URL of --a2a must not hold a login. Put a bearer token in A2A_TOKEN.")
    if url.scheme == "http" and not (insecure or is_loopback(url.host)):
        raise CannotRun(f"http:// to {url.host} is not encrypted. Use https://, or pass --insecure.")
    return url


def parse_url(text: str) -> httpx.URL | None:
    try:
        url = httpx.URL(text)
        return url if url.host is not None and 0 < (url.port or 1) < 2**16 else None
    except (httpx.InvalidURL, ValueError):
        return None


def is_same_origin(text: str, origin: httpx.URL) -> bool:
    url = parse_url(text)
    if url is None or url.userinfo:
        return False
    return (url.scheme, url.host, url.port) == (origin.scheme, origin.host, origin.port)


class _Bounded(httpx.AsyncByteStream):
    def __init__(self, stream: httpx.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            _check_size(size := size + len(chunk))
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


def _check_size(size: int) -> None:
    if size > MAX_RESPONSE_BYTES:
        raise AskFailed(f"The A2A agent sent more than {readable(MAX_RESPONSE_BYTES)} in one response.")


def new_http_client(
    url: httpx.URL, credentials: Credentials, tls: ssl.SSLContext | None
) -> httpx.AsyncClient:
    """Return a client that follows no redirect."""
    token = credentials.token
    headers = httpx.Headers({"Authorization": f"Bearer {token}"} if token else {})
    headers.update({"Accept-Encoding": "identity", **credentials.headers})

    async def check(response: httpx.Response) -> None:
        status = response.status_code
        if status in (401, 403):
            what = "refused the token in A2A_TOKEN" if token else "wants a token. Put it in A2A_TOKEN"
            raise Unauthorized(f"The A2A agent {what} (HTTP {status}).")
        if status in _TRY_LATER:
            raise Unreachable(f"it answered HTTP {status}", is_unsent=status in (429, 503))
        if status == 413:
            raise AskFailed("The A2A agent refused the message as too large (HTTP 413).")
        _check_size(int(response.headers.get("content-length", 0)))
        assert isinstance(response.stream, httpx.AsyncByteStream)
        response.stream = _Bounded(response.stream)

    return httpx.AsyncClient(
        headers=headers,
        verify=tls or ssl.create_default_context(),
        # A send lasts as long as its task, and each ask may hold a connection.
        timeout=httpx.Timeout(CALL_SECONDS, read=None),
        limits=httpx.Limits(max_connections=None, keepalive_expiry=2),
        trust_env=not is_loopback(url.host),
        event_hooks={"response": [check]},
    )


@contextmanager
def network_errors() -> Iterator[None]:
    """Raise Unreachable for a failure of the network, however the SDK has wrapped it."""
    try:
        yield
    except TimeoutError:
        raise Unreachable(f"no answer in {CALL_SECONDS} s") from None
    except Exception as error:
        chain: list[BaseException] = [error]
        while deeper := chain[-1].__cause__ or chain[-1].__context__:
            chain.append(deeper)
        failure = next((each for each in chain[:2] if isinstance(each, httpx.TransportError)), None)
        if failure is None:
            raise
        reason = next((each for each in reversed(chain) if isinstance(each, OSError)), failure)
        is_unsent = isinstance(failure, httpx.ConnectError | httpx.ConnectTimeout)
        raise Unreachable(cause(reason), is_unsent=is_unsent) from None
