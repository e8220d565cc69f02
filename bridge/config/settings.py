"""What can be configured, with the defaults."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)

from ..protocol.addresses import check_base_url, check_name, check_pattern, fold
from ..protocol.sizes import MAX_TEXT_BYTES
from .errors import BadEntry
from .values import check_endpoint, check_nats_url, check_token, split_endpoint

Action = Literal["ask", "message", "call", "publish", "subscribe"]
Token = Annotated[str, AfterValidator(check_token)]

TOPIC_ACTIONS = frozenset({"publish", "subscribe"})


class Section(BaseModel):
    """A part of the config file. Unknown keys are ignored."""

    model_config = ConfigDict(
        frozen=True, hide_input_in_errors=True, allow_inf_nan=False, validate_by_name=True
    )


class Agent(Section):
    """An entry of `agents`."""

    name: Annotated[str, AfterValidator(check_name)]
    token: Token = Field(repr=False)
    description: str = ""
    trusted: bool = False
    mailbox: bool = False
    max_wait_ms: PositiveInt | None = None


class Rule(Section):
    """Agent patterns are globs with `*`. A `to` of plain `*` is every agent and every topic."""

    source: str = Field(alias="from")
    to: str
    actions: list[Action] = Field(min_length=1)

    @property
    def agent_patterns(self) -> dict[str, str]:
        """The rule's patterns that stand for agents, by their key in the file."""
        only_topics = TOPIC_ACTIONS.issuperset(self.actions)
        return {"from": self.source} if only_topics else {"from": self.source, "to": self.to}

    @model_validator(mode="after")
    def _check_patterns(self) -> Self:
        for key, pattern in self.agent_patterns.items():
            if not pattern.strip() or "@" in pattern:
                raise BadEntry((key,), "an agent pattern is a name in which '*' stands for any text; no '@'")
        if TOPIC_ACTIONS.intersection(self.actions):
            try:
                check_pattern(self.to)
            except ValueError as error:
                raise BadEntry(("to",), f"for publish and subscribe, {error}") from None
        return self


class Limits(Section):
    """`limits`: how much one message, chain or agent may take."""

    max_message_bytes: Annotated[int, Field(gt=0, le=MAX_TEXT_BYTES)] = 524_288
    max_file_bytes: PositiveInt = 104_857_600
    max_files_bytes: PositiveInt = 2_147_483_648
    max_shares: PositiveInt = 200_000
    max_open_asks: PositiveInt = 1000
    max_open_bytes: PositiveInt = 268_435_456
    max_extra_waits: PositiveInt = 1000
    max_sessions: PositiveInt = 2000
    asks_per_minute: PositiveInt = 6000
    max_depth: PositiveInt = 8
    max_asks_per_chain: PositiveInt = 100
    max_unattended_asks: PositiveInt = 25


class Retention(Section):
    """`history`: how much of it is kept."""

    max_age_days: Annotated[float, Field(gt=0)] = 90
    max_asks: PositiveInt = 500_000
    max_bytes: PositiveInt = 2_147_483_648


class NatsTls(Section):
    """`nats.tls`: the certificates for reaching NATS."""

    ca: Path | None = None
    cert: Path | None = None
    key: Path | None = None

    @model_validator(mode="after")
    def _check_key_has_cert(self) -> Self:
        if self.key and not self.cert:
            raise BadEntry(("key",), "a key needs its `cert`")
        return self


class Nats(Section):
    """`nats`: the server to use, or the port of our own."""

    url: Annotated[str, AfterValidator(check_nats_url)] | None = Field(default=None, repr=False)
    port: Annotated[int, Field(ge=0, le=65535)] = 4222
    prefix: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,32}$")] = "hermes"
    replicas: Annotated[int, Field(ge=1, le=5)] = 1
    domain: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")] | None = None
    credentials: Path | None = None
    tls: NatsTls | None = None

    @model_validator(mode="after")
    def _check_replicas_have_cluster(self) -> Self:
        if self.replicas > 1 and self.url is None:
            raise BadEntry(("replicas",), "more than one replica needs a cluster: set nats.url or NATS_URL")
        return self

    @model_validator(mode="after")
    def _check_domain_has_server(self) -> Self:
        if self.domain and self.url is None:
            raise BadEntry(("domain",), "the bridge's own server has no domain: set nats.url or NATS_URL")
        return self


class Acp(Section):
    """`acp`: where to listen for ACP besides the WebSocket."""

    tcp: Annotated[str, AfterValidator(check_endpoint)] | None = None
    unix: Path | None = None

    @property
    def tcp_address(self) -> tuple[str, int] | None:
        """`tcp` as a host and a port."""
        return None if self.tcp is None else split_endpoint(self.tcp)


class Tls(Section):
    """`tls`: the certificate that the bridge serves."""

    cert: Path
    key: Path


class Ui(Section):
    """`ui`: who may read the web page."""

    public: bool = False


class Database(Section):
    """`db`: the PostgreSQL that gets a copy of history."""

    driver: Literal["postgres"] = "postgres"
    connection_string: str | None = Field(default=None, repr=False)


class Langfuse(Section):
    """`langfuse`: the project that gets a span for each ask."""

    public_key: str
    secret_key: str = Field(repr=False)
    base_url: str | None = None


class Config(Section):
    """The whole configuration."""

    agents: list[Agent] = []
    public_url: Annotated[str, AfterValidator(check_base_url)] | None = None
    ask_timeout_ms: PositiveInt = 120_000
    max_wait_ms: PositiveInt = 280_000
    max_ask_ms: PositiveInt = 21_600_000
    reconnect_grace_ms: NonNegativeInt = 30_000
    queue_ttl_ms: PositiveInt = 86_400_000
    admin_token: Token | None = Field(default=None, repr=False)
    acl: list[Rule] | None = None
    limits: Limits = Limits()
    history: Retention = Retention()
    nats: Nats = Nats()
    acp: Acp = Acp()
    tls: Tls | None = None
    allowed_origins: list[str] = []
    ui: Ui = Ui()
    db: Database | None = None
    langfuse: Langfuse | None = None

    @model_validator(mode="after")
    def _check_identities_are_distinct(self) -> Self:
        names: dict[str, str] = {}
        tokens: dict[str, str] = {}
        for index, agent in enumerate(self.agents):
            if (other := names.get(fold(agent.name))) is not None:
                raise BadEntry(
                    ("agents", index, "name"),
                    f"duplicate of the name {other!r}; names must differ by more than case and outer spaces",
                )
            if (other := tokens.get(agent.token)) is not None:
                raise BadEntry(
                    ("agents", index, "token"),
                    f"duplicate of the token of {other!r}; each agent needs its own",
                )
            names[fold(agent.name)] = tokens[agent.token] = agent.name
        if self.admin_token in tokens:
            raise BadEntry(
                ("admin_token",),
                f"duplicate of the token of {tokens[self.admin_token]!r}; it must be its own",
            )
        return self
