"""The results of the bridge's operations."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from .json_codec import Fields
from .media import guess_media_type
from .permissions import Permission

# How an accepted ask can end. `deadlock` is also a refusal, when it is seen before the ask is stored.
Ending = Literal["ok", "timeout", "agent_disconnected", "failed", "cancelled", "expired", "deadlock"]
Refusal = Literal[
    "unknown_agent",
    "agent_offline",
    "unknown_conversation",
    "unknown_request",
    "unknown_file",
    "forbidden",
    "message_too_large",
    "rate_limited",
    "idempotency_conflict",
    "loop",
    "deadlock",
    "unavailable",
    "invalid_answer",
]
Status = Ending | Refusal | Literal["pending", "question"]

_NOTICE = "The state of the target's notice: `waiting`, `sent`, or `failed` (it will be retried)."


class Result(BaseModel):
    """The base of every result. Fields that a later release adds are kept."""

    model_config = ConfigDict(frozen=True, extra="allow")


class FileInfo(Result):
    """A stored file."""

    id: str
    name: str
    size: int
    sha256: str
    media_type: str = Field(default_factory=lambda fields: guess_media_type(fields.get("name", "")))


MAX_MODEL_CHARS = 200
Tokens = Annotated[int, Field(ge=0, lt=2**53)]


class Usage(BaseModel):
    """What an answer cost, as its target reports it."""

    model_config = ConfigDict(frozen=True)

    input_tokens: Tokens | None = None
    output_tokens: Tokens | None = None
    cost_usd: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None
    model: Annotated[str, Field(max_length=MAX_MODEL_CHARS)] | None = None


class UploadStarted(Result):
    """The id that an upload will have, and the size of chunk to send."""

    id: str
    chunk_bytes: int


class FileChunk(Result):
    """A piece of a download."""

    file: FileInfo
    data: str = Field(description="The bytes, in base64.")
    next: int | None = Field(description="The position of the next chunk. Null at the end.")


class Question(Result):
    """What the target needs to know from the asker before it can answer."""

    request_id: str
    message: str
    data: Fields | None = None
    answer_schema: Fields | None = None
    metadata: Fields | None = None
    files: list[FileInfo] = Field(default_factory=list)


class Outcome(Result):
    """How an ask ended, why it was refused, or that it goes on."""

    ok: bool = Field(description="True only if `status` is `ok`.")
    status: Status | str  # one that a later release adds is an ending with no answer
    request_id: str | None = Field(default=None, description="Absent if no ask was made.")
    conversation_id: str | None = None
    answer: str | None = None
    data: Any = None  # a JSON object; or in the client, the model that was given as `answer_schema`
    metadata: Fields | None = None
    usage: Usage | None = None
    files: list[FileInfo] = Field(default_factory=list)
    error: str | None = Field(
        default=None, description="Repeats `status`, unless that is `ok`, `pending` or `question`."
    )
    detail: str | None = Field(default=None, description="If not `ok`: what happened, and what to do next.")
    reason: str | None = Field(
        default=None, description="Why the ask ended with no answer. For `failed`, the target's own words."
    )
    state: str | None = Field(
        default=None,
        description="While `pending`: `queued`, `working`, `waiting` for another agent, or `disconnected`.",
    )
    note: str | None = Field(default=None, description="The target's last progress note.")
    notice: str | None = Field(default=None, description=_NOTICE)
    question: Question | None = None
    argument: str | None = Field(
        default=None,
        description="With `unknown_request`: `parent_id` or `follows`, whichever held the unknown id.",
    )
    retry_after_ms: int | None = None
    repeated: bool = Field(default=False, description="An earlier call had made this ask.")
    truncated: bool = Field(
        default=False, description="The result was cut to fit. wait_for_answer gives all of it."
    )


class Update(Outcome):
    """An ask's outcome so far, and what its target has written since the last update."""

    text: str = Field(default="", description="What the target has written since the last update.")
    replace: bool = Field(
        default=False, description="The target has started again, so drop the earlier text."
    )
    cursor: str | None = None


class Outcomes(Result):
    """The outcome of each target's ask. `ok` if all were answered."""

    ok: bool
    results: dict[str, Outcome]


class Receipt(Result):
    """Whether a reply was stored, or another change was made."""

    ok: bool
    error: str | None = Field(
        default=None,
        description="For a reply: `unknown_request`, `unknown_file`, `invalid_answer`, `message_too_large` "
        "or `unavailable`.",
    )
    status: str | None = Field(
        default=None, description="With `unknown_request`: the ask's status, if it was yours and has ended."
    )
    detail: str | None = None
    reason: str | None = Field(
        default=None, description="With `invalid_answer`: what is wrong, without the advice in `detail`."
    )


class AgentInfo(Result):
    """An agent as `list_agents` shows it."""

    name: str
    online: bool
    description: str
    instances: list[str] = Field(description="The instances that are online.")
    draining: list[str] = Field(default_factory=list, description="The instances that take no new asks.")
    you: bool = Field(default=False, description="True on the caller's own entry.")
    mailbox: bool = False
    last_seen: int | None = Field(
        default=None,
        description="When the agent was last connected or made a call, or null. It can lag by 30 s across "
        "bridges.",
    )
    left_reason: str | None = Field(default=None, description="Why it went offline.")
    truncated: bool = Field(
        default=False,
        description="`description` was cut to fit an ACP frame. HTTP gives it whole.",
    )


class Delivery(Result):
    """One delivery of an ask to its target."""

    at: int
    instance: str | None = Field(
        default=None, description="Absent if the target polled, or used the web page."
    )
    ended_at: int | None = Field(
        default=None, description="When this delivery was given up, if the ask went on."
    )
    reason: str | None = Field(default=None, description="Why it was given up, in up to 300 characters.")
    usage: Usage | None = Field(default=None, description="What it cost, if it failed and was retried.")


class Exchange(Result):
    """An ask as history shows it."""

    conversation_id: str
    request_id: str
    sender: str = Field(alias="from")
    to: str
    message: str
    status: str
    answer: str | None = None
    error: str | None = Field(default=None, description="Repeats `status` if the ask ended with no answer.")
    started_at: int
    ended_at: int | None = None
    reason: str | None = None
    parent_id: str | None = None
    root_id: str | None = Field(
        default=None, description="The first ask of the chain, if there is a `parent_id`."
    )
    files: list[FileInfo] = []
    answer_files: list[FileInfo] = []
    data: Fields | None = None
    answer_schema: Fields | None = None
    metadata: Fields | None = None
    answer_data: Fields | None = None
    answer_metadata: Fields | None = None
    usage: Usage | None = None
    follows: str | None = None
    due_at: int | None = Field(default=None, description="When the ask's delay ends.")
    deadline_at: int | None = None
    retries: int | None = None
    attempt: int | None = Field(
        default=None, description="Shown to the target of an open ask that has `retries`."
    )
    deliveries: list[Delivery] = Field(
        default=[],
        description="Oldest first. It can lack one that another bridge made as the ask was being answered.",
    )
    notice: str | None = Field(default=None, description=_NOTICE)
    permission: Permission | None = Field(
        default=None,
        description="For a coding agent's permission request: `requested`, `allowed` or `denied`.",
    )
    archived: bool = Field(default=False, description="It was read from Postgres.")
    erased: bool = Field(default=False, description="Only the names, times and status are left.")
    truncated: bool = Field(
        default=False,
        description="A text was cut. Fetch the exchange by its `request_id`, once with each `omit` if "
        "necessary.",
    )


class HistoryPage(Result):
    """A page of history."""

    exchanges: list[Exchange]
    cursor: str | None
    more: bool = Field(description="If true, go on from `cursor`, even after a short or empty page.")
    warning: str | None = None


class Unreached(Result):
    """A copy that may still hold what was erased."""

    place: str = Field(description="`NATS`, `Postgres`, `Langfuse`, `OTLP`, or an `agent@instance`.")
    detail: str


class Erased(Result):
    """What `erase` did."""

    ok: bool = Field(description="True if something was erased, and no related ask or copy is left.")
    count: int = Field(
        description="The number of erased exchanges. `erased` has their ids. Each list stops at 1,000."
    )
    erased: list[str]
    files: list[str] = Field(description="The ids of the deleted files.")
    related: list[str] = Field(description="Related asks that were not erased.")
    unreached: list[Unreached]
    remaining: int | None = Field(
        default=None,
        description="How many exchanges are still being overwritten. Repeat the call to wait.",
    )
    error: str | None = Field(default=None, description="`unknown_request` or `incomplete`.")
    detail: str | None = None


class Bucket(Result):
    """The counts for the asks that were made in the `bucket_ms` from `at`."""

    at: int
    asked: int
    taken: int
    answered: int


class Amounts(Result):
    """One limit of a budget."""

    limit: int | float
    spent: int | float
    left: int | float


class BudgetStats(Result):
    """The use of a budget in the last 24 hours."""

    usd: Amounts | None = None
    tokens: Amounts | None = None
    retry_after_ms: int | None = Field(default=None, description="Given while the budget is used up.")


class AgentStats(Result):
    """An agent's counts. `asked` and `budget` cover the asks that it sent, and the rest cover asks to it."""

    name: str
    asked: int
    taken: int
    answered: int
    outcomes: dict[str, int] = Field(
        description="The count of each status, with `pending` for the open ones."
    )
    median_ms: int | None = Field(
        description="From ask to answer, with the time in the queue. Null if it answered none."
    )
    p95_ms: int | None
    usage: Usage
    buckets: list[Bucket] = Field(description="Oldest first, without the empty ones.")
    budget: BudgetStats | None = None
    removed: bool = Field(
        default=False,
        description="The agent was removed. If a new agent has its name, `name` ends in ` (removed)`.",
    )


class Stats(Result):
    """What each agent has done between two times."""

    since: int
    until: int
    bucket_ms: int = Field(
        description="Buckets begin at multiples of this since the epoch. They are made longer if the result "
        "would be too large."
    )
    agents: list[AgentStats]


class AskInfo(Result):
    """An ask as `list_asks` shows it."""

    request_id: str
    conversation_id: str
    sender: str = Field(alias="from")
    to: str
    message: str
    status: str
    data: Fields | None = None
    answer_schema: Fields | None = None
    metadata: Fields | None = None
    files: list[FileInfo] = Field(default_factory=list)
    attempt: int | None = Field(
        default=None, description="Shown to the target of an open ask that has `retries`."
    )
    truncated: bool = False


class Ring(Result):
    """A signal that there is something to read."""

    type: Literal["ask.received", "ask.ended"] = Field(description="`ask.received` or `ask.ended`.")
    request_id: str
    conversation_id: str | None = None
    sender: str | None = Field(default=None, alias="from")
    to: str | None = None
    status: str | None = Field(default=None, description="How the ask ended, or `unknown_request`.")
    parent_id: str | None = Field(default=None, description="For a question: the ask that it is about.")
    unattended: int = Field(default=0, description="How many asks led to this one through `follows`.")


class Rings(Result):
    """What there is for a session to read."""

    rings: list[Ring] = Field(description="Up to 100 of each type.")
    waiting: int = Field(description="How many asks and questions await your reply, read or not.")
    cursor: str
