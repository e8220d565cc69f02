"""What can be configured, with the defaults."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt

from ..protocol.sizes import MAX_TEXT_BYTES

Action = Literal["ask", "message", "call", "publish", "subscribe"]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True)


class Agent(Section):
    name: str
    token: str = Field(repr=False)
    description: str = ""
    trusted: bool = False
    max_wait_ms: PositiveInt | None = None


class Rule(Section):
    source: str = Field(alias="from")
    to: str
    actions: list[Action]


class Limits(Section):
    max_message_bytes: Annotated[int, Field(gt=0, le=MAX_TEXT_BYTES)] = 524_288
    max_file_bytes: PositiveInt = 104_857_600
    max_files_bytes: PositiveInt = 2_147_483_648
    max_open_asks: PositiveInt = 1000
    asks_per_minute: PositiveInt = 6000
    max_depth: PositiveInt = 8
    max_asks_per_chain: PositiveInt = 100


class Retention(Section):
    max_age_days: Annotated[float, Field(gt=0)] = 90
    max_asks: PositiveInt = 500_000
    max_bytes: PositiveInt = 2_147_483_648


class NatsTls(Section):
    ca: Path | None = None
    cert: Path | None = None
    key: Path | None = None


class Nats(Section):
    url: str | None = Field(default=None, repr=False)
    port: Annotated[int, Field(ge=0, le=65535)] = 4222
    prefix: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,32}$")] = "hermes"
    replicas: Annotated[int, Field(ge=1, le=5)] = 1
    credentials: Path | None = None
    tls: NatsTls | None = None


class Acp(Section):
    tcp: str | None = None
    unix: Path | None = None


class Tls(Section):
    cert: Path
    key: Path


class Ui(Section):
    public: bool = False


class Database(Section):
    driver: Literal["postgres"] = "postgres"
    connection_string: str | None = Field(default=None, repr=False)


class Langfuse(Section):
    public_key: str
    secret_key: str = Field(repr=False)
    base_url: str | None = None


class Config(Section):
    agents: list[Agent]
    ask_timeout_ms: PositiveInt = 120_000
    max_wait_ms: PositiveInt = 280_000
    max_ask_ms: PositiveInt = 21_600_000
    reconnect_grace_ms: NonNegativeInt = 30_000
    queue_ttl_ms: PositiveInt = 86_400_000
    admin_token: str | None = Field(default=None, repr=False)
    acl: list[Rule] | None = None
    limits: Limits = Limits()
    history: Retention = Retention()
    nats: Nats = Nats()
    acp: Acp = Acp()
    tls: Tls | None = None
    ui: Ui = Ui()
    db: Database | None = None
    langfuse: Langfuse | None = None
