"""What the bridge stores. Every later release must read these: add optional fields, or raise `v`."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from ..protocol.addresses import Address
from ..protocol.results import Ending, FileInfo


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, validate_by_name=True, serialize_by_alias=True)

    v: Literal[1] = 1

    def encode(self) -> bytes:
        return self.__pydantic_serializer__.to_json(self, exclude_none=True)

    @classmethod
    def decode(cls, data: bytes) -> Self:
        return cls.model_validate_json(data)


class Heading(Record):
    """What the records of one ask have in common."""

    request_id: str
    conversation_id: str
    sender: str = Field(alias="from")
    to: str
    started_at: int


class Entry(Heading):
    """An open ask, less its text: the value of its key in the deadlines bucket."""

    order: int  # asks to one agent are delivered in this order
    fingerprint: str  # of the arguments, to tell a retry from a conflict
    queue: bool | None = None
    instance: str | None = None
    # Why `instance`: the asker named it, the conversation is there, or (None) it was the least busy.
    bond: Literal["named", "conversation"] | None = None
    parent_id: str | None = None
    root_id: str | None = None
    depth: int | None = None  # how many ancestors it has
    question: bool | None = None
    note: str | None = None


class AskRecord(Entry):
    """`<prefix>.log.ask.<request_id>`"""

    message: str
    files: list[FileInfo] | None = None

    def entry(self) -> Entry:
        return Entry.model_validate(self.__dict__)


class EndRecord(Heading):
    """`<prefix>.log.end.<request_id>`"""

    status: Ending
    ended_at: int
    answer: str | None = None
    reason: str | None = None
    files: list[FileInfo] | None = None
    instance: str | None = None


class Claim(Record):
    """The right to deliver an ask for the `attempt`th time. With no session, it bars delivery for good."""

    attempt: int
    at: int  # when the first delivery was claimed
    instance: str | None = None
    session_id: str | None = None


class Session(Record):
    """One connection of an instance: the value of its key in the presence bucket."""

    session_id: str
    bridge_id: str
    agent: str
    instance: str
    order: int  # the highest wins the address
    capacity: int | None = None
    serial: bool = False
    client_id: str | None = None

    @property
    def address(self) -> Address:
        return Address(self.agent, self.instance)


class Turn(Record):
    """An ask's place in a conversation or a chain, in the index stream."""

    request_id: str
    place: int | None = None


class Share(Record):
    """A file was uploaded or sent: with this ask or its answer, if there is one."""

    file_id: str
    request_id: str | None = None


class UploadRecord(Record):
    """`<prefix>.upload.<file_id>`, for as long as the upload is under way."""

    file_id: str
    bridge_id: str


class RefusalRecord(Record):
    """`<prefix>.refused`"""

    at: int
    sender: str = Field(alias="from")
    to: str
    status: str
    detail: str
