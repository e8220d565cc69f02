"""One running copy of the coding agent, and the calls that are made to it."""

import asyncio
from asyncio.subprocess import SubprocessStreamProtocol
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from importlib.metadata import version
from typing import Any, Protocol, TypeVar

from acp import PROTOCOL_VERSION, RequestError, schema
from acp.connection import Connection
from pydantic import BaseModel, ValidationError

from ...client import AskFailed
from ...protocol.content import json_text
from ...protocol.errors import explain
from ...protocol.sizes import Fields
from ..processes import LINGER_SECONDS, LastWords, how_it_ended, process_group

START_SECONDS = 60
_BUFFER_BYTES = 1024 * 1024
_AUTH_REQUIRED = RequestError.auth_required().code

Result = TypeVar("Result", bound=BaseModel)


class AgentError(AskFailed):
    """The agent has died, or did not do what it was called for."""


class Refused(AgentError):
    """The agent answered a call with an error, and lives on."""


class Listener(Protocol):
    """Whoever has a turn open in a session."""

    def heard(self, update: object) -> None: ...

    async def permits(self, request: schema.RequestPermissionRequest) -> bool: ...


class _Pipes(SubprocessStreamProtocol):
    """Standard input and output as streams. Of standard error, only the end is kept."""

    def __init__(self, last_words: LastWords) -> None:
        super().__init__(_BUFFER_BYTES, asyncio.get_running_loop())
        self._last_words = last_words
        self.exited = asyncio.Event()
        self.has_said_all = asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        if fd == 2 and isinstance(data, bytes):
            self._last_words.add(data)
        else:
            super().pipe_data_received(fd, data)

    def process_exited(self) -> None:
        super().process_exited()
        self.exited.set()

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        super().pipe_connection_lost(fd, exc)
        if fd == 2:
            self.has_said_all.set()


class AgentProcess:
    """Starts the agent, calls it, and passes what it says to the listener of that session."""

    def __init__(self, command: Sequence[str], env: Mapping[str, str]) -> None:
        self.last_words = LastWords()
        self.listeners: dict[str, Listener] = {}
        self.greeting = schema.InitializeResponse(protocol_version=PROTOCOL_VERSION)
        self._command = command
        self._env = env
        self._pipes = _Pipes(self.last_words)
        self._resources = AsyncExitStack()
        self._is_open = False

    @property
    def is_alive(self) -> bool:
        return self._is_open and not self._pipes.exited.is_set()

    @property
    def name(self) -> str:
        return self.greeting.agent_info.name if self.greeting.agent_info else ""

    @property
    def capabilities(self) -> schema.AgentCapabilities:
        return self.greeting.agent_capabilities or schema.AgentCapabilities()

    @property
    def session_capabilities(self) -> schema.SessionCapabilities:
        return self.capabilities.session_capabilities or schema.SessionCapabilities()

    @property
    def can_restore(self) -> bool:
        return bool(self.capabilities.load_session or self.session_capabilities.resume)

    async def start(self, seconds: float = START_SECONDS) -> None:
        """Raises AgentError. Call `close` in any case."""
        pipes = self._pipes
        try:
            self._process = await self._resources.enter_async_context(
                process_group(self._command, self._env, pipes)
            )
        except OSError as error:
            raise AgentError(f"The agent could not be started: {error.strerror}.") from None
        assert pipes.stdin
        self._connection = Connection(self._handle, pipes.stdin, pipes.stdout)
        self._resources.push_async_callback(self._connection.close)
        self._resources.callback(asyncio.create_task(self._hang_up_on_exit()).cancel)
        self._is_open = True
        hello = schema.InitializeRequest(
            protocol_version=PROTOCOL_VERSION,
            client_capabilities=schema.ClientCapabilities(),
            client_info=schema.Implementation(name="hermes-bridge", version=version("hermes-bridge")),
        )
        try:
            self.greeting = await self.call("initialize", hello, schema.InitializeResponse, seconds)
        except AgentError as error:
            raise AgentError(
                f"{self._command[0]!r} does not speak the Agent Client Protocol, or could not start. "
                f"Many agents need an argument such as `acp`. {error}"
            ) from None
        if self.greeting.protocol_version != PROTOCOL_VERSION:
            raise AgentError(
                f"The agent speaks version {self.greeting.protocol_version} of the Agent Client Protocol, "
                f"and `run` speaks version {PROTOCOL_VERSION}."
            )

    async def close(self) -> None:
        self._is_open = False
        await self._resources.aclose()

    async def _hang_up_on_exit(self) -> None:
        """A child of the agent can hold its output open, and a call would then wait for ever."""
        await self._pipes.exited.wait()
        await asyncio.sleep(LINGER_SECONDS)
        await self._connection.close()

    async def call(
        self, method: str, params: BaseModel, kind: type[Result], seconds: float | None = START_SECONDS
    ) -> Result:
        """Raises AgentError."""
        try:
            async with asyncio.timeout(seconds):
                result = await self._connection.send_request(method, _as_json(params))
            return kind.model_validate(result)
        except RequestError as error:
            raise self._refusal(method, error) from None
        except ValidationError as error:
            raise Refused(f"The agent's result for {method} is not valid: {explain(error)}.") from None
        except TimeoutError:
            await self.close()
            raise self._failure(f"did not answer {method} in {seconds:g} s") from None
        except ConnectionError:
            raise await self._death() from None

    async def cancel(self, session_id: str) -> None:
        with suppress(ConnectionError):
            await self._connection.send_notification("session/cancel", {"sessionId": session_id})

    def _failure(self, what: str) -> AgentError:
        return AgentError(f"The agent {what}.\n{self.last_words}".strip())

    async def _death(self) -> AgentError:
        with suppress(TimeoutError):
            async with asyncio.timeout(LINGER_SECONDS):
                await self._pipes.exited.wait()
                await self._pipes.has_said_all.wait()
        status = self._process.get_returncode()
        await self.close()
        return self._failure("closed its output" if status is None else how_it_ended(status))

    def _refusal(self, method: str, error: RequestError) -> AgentError:
        said = str(error) + (f" {json_text(error.data)[:1000]}" if error.data else "")
        if error.code != _AUTH_REQUIRED:
            return Refused(f"The agent refused {method}: {said}")
        ways = "; ".join(way.description or way.name for way in self.greeting.auth_methods or ())
        advice = f" It offers: {ways}" if ways else ""
        return AgentError(f"The agent wants a login ({said}). Log in with its own command.{advice}")

    async def _handle(self, method: str, params: Any, is_notification: bool) -> Fields | None:
        if method == "session/update":
            with suppress(ValidationError):  # agents add kinds of update faster than the SDK does
                notice = schema.SessionNotification.model_validate(params)
                if listener := self.listeners.get(notice.session_id):
                    listener.heard(notice.update)
        elif method == "session/request_permission":
            return {"outcome": await self._decide(schema.RequestPermissionRequest.model_validate(params))}
        elif not is_notification:
            raise RequestError.method_not_found(method)
        return None

    async def _decide(self, request: schema.RequestPermissionRequest) -> Fields:
        """No option is ever chosen that the agent would remember."""
        options = {option.kind: option.option_id for option in reversed(request.options)}
        listener = self.listeners.get(request.session_id)
        is_allowed = listener is not None and await listener.permits(request)
        chosen = options.get("allow_once" if is_allowed else "reject_once")
        if chosen is None or self.listeners.get(request.session_id) is not listener:
            return {"outcome": "cancelled"}
        return {"outcome": "selected", "optionId": chosen}


def _as_json(params: BaseModel) -> Fields:
    return params.model_dump(mode="json", by_alias=True, exclude_none=True)
