"""The peer's card, and the calls that are made to it. The SDK speaks 1.0 or 0.3, as the card says."""

import asyncio
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import cast

import httpx
from a2a.client import Client, ClientConfig, ClientFactory
from a2a.client.card_resolver import parse_agent_card
from a2a.types import a2a_pb2 as a2a
from a2a.utils.errors import A2AError, InvalidParamsError, InvalidRequestError, TaskNotFoundError
from google.protobuf.json_format import ParseError

from ...client import AskFailed
from ...protocol.addresses import MAX_DESCRIPTION_CHARS
from ...protocol.sizes import decode
from .http import CALL_SECONDS, Unauthorized, is_same_origin, network_errors

_BINDINGS = ["JSONRPC", "HTTP+JSON"]
_CARD_PATHS = (".well-known/agent-card.json", ".well-known/agent.json")
_PAGES = 20


class BadCard(AskFailed):
    """There is no card at the URL, or none that can be used."""


class CallFailed(AskFailed):
    """The peer answered a call with an error, or with something that is not A2A."""


class Invalid(CallFailed):
    """The peer refused a call as malformed, and so did no work."""


@contextmanager
def _errors() -> Iterator[None]:
    """Raises Unreachable or AskFailed."""
    try:
        with network_errors():
            yield
    except TaskNotFoundError:
        raise CallFailed("The A2A agent no longer knows the task. It may have restarted.") from None
    except (InvalidParamsError, InvalidRequestError) as error:
        raise Invalid(f"The A2A agent refused the call: {str(error)[:2000]}") from None
    except (A2AError, NotImplementedError, httpx.HTTPError) as error:
        raise CallFailed(f"The A2A agent gave an error: {str(error)[:2000]}") from None
    except (ParseError, ValueError, LookupError, TypeError) as error:
        raise CallFailed(f"The A2A agent's response is not A2A: {str(error)[:500]}") from None


@asynccontextmanager
async def _quick_call() -> AsyncIterator[None]:
    with _errors():
        async with asyncio.timeout(CALL_SECONDS):
            yield


async def fetch_card(http: httpx.AsyncClient, url: httpx.URL) -> a2a.AgentCard:
    """`url` is the agent's, or the card's own. Raises Unreachable, Unauthorized or BadCard."""
    beneath = (url.copy_with(path=f"{url.path.rstrip('/')}/{path}") for path in _CARD_PATHS)
    places = [url] if url.path.endswith(".json") else list(beneath)
    for place in places:
        async with _quick_call():
            response = await http.get(place)
        if response.status_code != 404:
            break
    else:
        place = places[0]
    where = place.copy_with(query=None)
    if response.status_code != 200:
        moved = f", to {response.headers['location'][:300]}" if response.has_redirect_location else ""
        raise BadCard(f"There is no agent card at {where}: it gave HTTP {response.status_code}{moved}.")
    try:
        card = parse_agent_card(decode(response.content.decode("utf-8-sig")))
    except (ParseError, ValueError) as error:
        raise BadCard(f"What is at {where} is not an agent card: {str(error)[:300]}") from None
    if not card.supported_interfaces:
        raise BadCard(f"What is at {where} is not an agent card: it gives no address to call.")
    return card


class Peer:
    """Every call raises Unreachable, or AskFailed with the peer's reason."""

    def __init__(self, http: httpx.AsyncClient, url: httpx.URL, card: a2a.AgentCard) -> None:
        """Raises BadCard. The card is the peer's text, so it cannot send the token to another origin."""
        self._http = http
        self._url = url
        self._card = card
        spoken = [each for each in card.supported_interfaces if each.protocol_binding in _BINDINGS]
        if not spoken:
            offered = ", ".join(sorted({each.protocol_binding for each in card.supported_interfaces}))
            raise BadCard(f"The agent card offers only {offered[:200]}. `run` speaks JSONRPC and HTTP+JSON.")
        own = [each for each in spoken if is_same_origin(each.url, url)]
        if not own:
            raise BadCard(
                f"The agent card points to {spoken[0].url[:300]}, which is not on the origin given to --a2a. "
                "If that is the right agent, give --a2a a URL on that origin."
            )
        usable = a2a.AgentCard(capabilities=card.capabilities, supported_interfaces=own)
        config = ClientConfig(httpx_client=http, polling=True, supported_protocol_bindings=_BINDINGS)
        try:
            self._client: Client = ClientFactory(config).create(usable)
        except ValueError:
            version = own[0].protocol_version[:50]
            raise BadCard(f"The agent card offers A2A {version}. `run` speaks 0.3 and 1.0.") from None

    @property
    def description(self) -> str | None:
        skills = ", ".join(skill.name for skill in self._card.skills if skill.name)
        words = [self._card.description.strip() or self._card.name, skills and f"Skills: {skills}."]
        return " ".join(filter(None, words))[:MAX_DESCRIPTION_CHARS] or None

    @property
    def takes_json(self) -> bool:
        modes = {
            *self._card.default_input_modes,
            *(m for skill in self._card.skills for m in skill.input_modes),
        }
        return not modes.isdisjoint(("application/json", "*/*"))

    async def probe(self) -> None:
        """Make a call that does no work. A card is often served with no token, and by a proxy."""
        with suppress(CallFailed):
            await self.get(str(uuid.uuid4()))

    async def send(self, message: a2a.Message) -> AsyncGenerator[a2a.StreamResponse]:
        """Yield the task's events. A peer that does not stream gives only the first."""
        events = self._client.send_message(a2a.SendMessageRequest(message=message))
        with _errors():
            async with aclosing(cast(AsyncGenerator[a2a.StreamResponse], events)) as stream:
                async for event in stream:
                    yield event

    async def get(self, task_id: str) -> a2a.Task:
        async with _quick_call():
            return await self._client.get_task(a2a.GetTaskRequest(id=task_id))

    async def cancel(self, task_id: str) -> None:
        async with _quick_call():
            await self._client.cancel_task(a2a.CancelTaskRequest(id=task_id))

    async def find(self, context_id: str, message_id: str) -> a2a.Task | None:
        """Return the task that a message began. A peer that cannot list its tasks, as in 0.3, has none."""
        request = a2a.ListTasksRequest(context_id=context_id, history_length=100)
        with suppress(CallFailed, Unauthorized):
            for _ in range(_PAGES):
                async with _quick_call():
                    page = await self._client.list_tasks(request)
                for task in page.tasks:
                    if any(message.message_id == message_id for message in task.history):
                        return task
                if not page.next_page_token:
                    break
                request.page_token = page.next_page_token
        return None

    def serves(self, url: str) -> bool:
        return is_same_origin(url, self._url)

    async def download(self, url: str, path: Path) -> None:
        """Save what is at a URL that the peer `serves`."""
        with _errors():
            async with self._http.stream("GET", url, timeout=CALL_SECONDS) as response:
                if response.status_code != 200:
                    raise CallFailed(f"The A2A agent's file at {url[:300]} gave HTTP {response.status_code}.")
                with path.open("wb") as file:
                    async for chunk in response.aiter_bytes():
                        file.write(chunk)
