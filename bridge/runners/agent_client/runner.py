"""`run --agent-client`"""

import asyncio
import logging
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from ...client import Answer, AskFailed, BridgeError, Client, FileInfo
from ...protocol.addresses import Address, fold
from ..runner import CannotRun, Job, Runner
from ..state import StateDirectory
from . import attachments, prompts
from .process import AgentError, AgentProcess
from .sessions import Session, Sessions, Tools, close_session, new_session
from .turn import Ignored, Turn
from .workers import Workers

logger = logging.getLogger("bridge")

_CORRECTIONS = 2  # how often an answer that does not fit the schema is sent back


class AgentClientRunner(Runner):
    """Gives each ask to a coding agent as a prompt, in the session of its asker and conversation."""

    subject = "The agent"
    keeps_state = True
    is_serial = True

    def __init__(
        self, command: Sequence[str], tools: Tools, *, approver: str | None, idle_seconds: float
    ) -> None:
        # The commands that the agent runs for a peer have no use for the token.
        env = {name: value for name, value in os.environ.items() if name != "HERMES_BRIDGE_TOKEN"}
        self._new_process = partial(AgentProcess, command, env)
        self._tools = tools
        self._approver = approver
        self._idle_seconds = idle_seconds
        self._first: AgentProcess | None = None
        self._workers: Workers | None = None

    async def start(self) -> None:
        process = self._first = self._new_process()
        try:
            await process.start()
            if process.greeting.auth_methods:  # only making a session shows whether it needs one of them
                trial = await new_session(process, [])
                await close_session(process, trial.sessionId or "", delete=True)
        except AgentError as error:
            raise CannotRun(str(error)) from None

    async def restore(self, state: StateDirectory) -> None:
        assert self._first
        self._scratch = state.path / "scratch"
        shutil.rmtree(self._scratch, ignore_errors=True)
        self._scratch.mkdir(mode=0o700, exist_ok=True)
        self._workers = Workers(self._new_process, self._scratch)
        self._workers.adopt(self._first)
        self._sessions = Sessions(self._workers, state, self._scratch, self._tools)

    async def attend(self, client: Client) -> None:
        if self._approver:
            await self._check_approver(client, self._approver)
        while True:
            await asyncio.sleep(min(60, self._idle_seconds / 2))
            await self._sessions.close_idle(self._idle_seconds)

    async def _check_approver(self, client: Client, approver: str) -> None:
        await client.connected()
        name = fold(Address.parse(approver).agent)
        if name == fold(Address.parse(client.address).agent):
            raise CannotRun("An agent cannot be its own --approver. Name another.")
        with suppress(BridgeError):
            if name not in {fold(agent.name) for agent in await client.list_agents()}:
                logger.warning("The approver %r is not an agent that this one may ask.", approver)

    async def answer(self, job: Job) -> Answer:
        ask = job.ask
        async with self._sessions.of(ask) as (session, process):
            session.meter.begin_ask()
            files = await attachments.blocks_for(
                job, session.folder, process.capabilities.prompt_capabilities
            )
            is_restored, session.is_just_restored = session.is_just_restored, False
            try:
                answer = await self._prompt(job, session, process, prompts.asked(ask, session), files)
            except Ignored:
                if not is_restored:
                    raise
                # Hermes says that it has loaded a session which it no longer has, and then refuses all.
                await self._sessions.begin_again(session)
                answer = await self._prompt(job, session, process, prompts.asked(ask, session), files)
            for _ in range(_CORRECTIONS):
                if not (problem := await self._misfit(job, answer)):
                    break
                again = await self._prompt(job, session, process, prompts.misfit(ask, problem))
                answer = Answer(again.text, files=again.files or answer.files, usage=again.usage)
            return answer

    async def _prompt(
        self,
        job: Job,
        session: Session,
        process: AgentProcess,
        text: str,
        files: Sequence[attachments.Attachment] = (),
    ) -> Answer:
        await (turn := Turn(job, session, process, self._approver)).run(text, files)
        sent, denied = turn.attachments, turn.denied
        if denied and job.ask.open:  # OpenCode ends its turn at a denial, without a word
            await (turn := Turn(job, session, process, self._approver)).run(prompts.denied(job.ask))
            sent, denied = sent + turn.attachments, turn.denied or (None if turn.text else denied)
        if denied:
            raise AskFailed(f"The agent stopped when it was denied permission for: {denied[:1000]}")
        if not (turn.text or sent):
            raise AskFailed(f"The agent ended its turn with no answer.\n{process.last_words}")
        stored = [await attachments.store(job, block) for block in sent]
        return Answer(turn.text, files=stored, usage=session.meter.usage)

    async def _misfit(self, job: Job, answer: Answer) -> str | None:
        """Only the bridge checks an answer against its schema, so reply with it, and return any objection."""
        if job.ask.answer_schema is None or not job.ask.open:
            return None
        files = [file.id for file in answer.files if isinstance(file, FileInfo)]
        with suppress(BridgeError):  # the client replies again, and says why if it cannot
            receipt = await job.client.reply(job.ask.request_id, answer.text, files=files, usage=answer.usage)
            if receipt.error == "invalid_answer":
                return receipt.detail
        return None

    async def close(self) -> None:
        if self._workers is not None:
            await self._workers.close()
            shutil.rmtree(self._scratch, ignore_errors=True)
        elif self._first:
            await self._first.close()
