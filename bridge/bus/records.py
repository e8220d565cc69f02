"""What the bridge stores. Every later release must read these: add optional fields, or raise `v`.

A bridge may also meet the records of a later release. It keeps the fields that it does not know, and
treats a record of another `v` as unreadable.
"""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ..protocol.addresses import Address
from ..protocol.content import Content
from ..protocol.results import FileInfo, Usage
from ..protocol.sizes import Fields
from .errors import Unreadable


class Record(BaseModel):
    """A stored JSON object."""

    model_config = ConfigDict(frozen=True, extra="allow", validate_by_name=True, serialize_by_alias=True)

    v: Literal[1] = 1

    def encode(self) -> bytes:
        return self.__pydantic_serializer__.to_json(self, exclude_none=True)

    @classmethod
    def decode(cls, data: bytes) -> Self:
        """Raises Unreadable."""
        try:
            return cls.model_validate_json(data)
        except ValidationError:
            raise Unreadable from None

    @classmethod
    def decode_or_none(cls, data: bytes) -> Self | None:
        """For a reader of many records, which skips those that it cannot read."""
        try:
            return cls.decode(data)
        except Unreadable:
            return None

    def fields(self) -> dict[str, object]:
        """Return every field by its Python name, unknown ones included."""
        return self.__dict__ | (self.__pydantic_extra__ or {})


class Heading(Record):
    """What the records of one ask have in common."""

    request_id: str
    conversation_id: str
    sender: str = Field(alias="from")
    to: str
    started_at: int


class Entry(Heading):
    """An open ask without its text: the value of its key in the deadlines bucket."""

    order: int  # asks to one agent are delivered in this order
    fingerprint: str  # of the arguments, to tell a retry from a conflict
    queue: bool | None = None
    instance: str | None = None
    # Why `instance` was chosen: "named" by the asker, "conversation", or None for the least busy one.
    affinity: str | None = Field(default=None, alias="bond")
    parent_id: str | None = None
    root_id: str | None = None
    depth: int | None = None  # how many ancestors it has
    question: bool | None = None
    to_mailbox: bool | None = None  # a question whose target has a mailbox, and so may take a long time
    size: int | None = None  # the bytes of its text and JSON, which count against its asker while it is open
    has_schema: bool | None = None  # so that a reply to an ask without one needs no read
    follows: str | None = None
    unattended: int | None = (
        None  # how many asks led to this one, through `follows`, since a person last acted
    )
    note: str | None = None
    erased: bool | None = None  # only on the stub of a record

    @property
    def names_instance(self) -> bool:
        """Whether the asker named the instance, so that no other may take the ask."""
        return self.affinity == "named"


class AskRecord(Entry):
    """An accepted ask: `<prefix>.log.ask.<request_id>`."""

    message: str
    data: Fields | None = None
    answer_schema: Fields | None = None
    metadata: Fields | None = None
    files: list[FileInfo] | None = None

    @classmethod
    def of(cls, entry: Entry, content: Content) -> Self:
        text, data, answer_schema, metadata, files, _ = content
        carried = {"data": data, "answer_schema": answer_schema, "metadata": metadata, "files": files}
        return cls.model_validate(entry.fields() | carried | {"message": text})

    @property
    def content(self) -> Content:
        return Content(self.message, self.data, self.answer_schema, self.metadata, self.files)

    def stub(self) -> Self:
        """Return what is kept once it is erased. The fingerprint goes, as it would confirm a guess."""
        kept = {name: self.__dict__[name] for name in (*_HEADING, *_PLACE)}
        return self.model_validate(kept | {"fingerprint": "", "message": "", "erased": True})

    def entry(self) -> Entry:
        content = AskRecord.model_fields.keys() - Entry.model_fields.keys()
        return Entry.model_validate({k: v for k, v in self.fields().items() if k not in content})


class EndRecord(Heading):
    """An ask's outcome: `<prefix>.log.end.<request_id>`."""

    status: str  # a `protocol.results.Ending`, unless a later release wrote it
    ended_at: int
    answer: str | None = None
    reason: str | None = None
    data: Fields | None = None
    metadata: Fields | None = None
    usage: Usage | None = None
    files: list[FileInfo] | None = None
    instance: str | None = None
    erased: bool | None = None

    def stub(self) -> Self:
        """Return what is kept once it is erased."""
        return self.of(self, status=self.status, ended_at=self.ended_at, instance=self.instance, erased=True)

    @property
    def content(self) -> Content:
        return Content(self.answer, self.data, None, self.metadata, self.files, self.usage)

    @classmethod
    def of(cls, ask: Heading, *, status: str, ended_at: int, **fields: object) -> Self:
        heading = {name: ask.__dict__[name] for name in _HEADING}
        return cls.model_validate(heading | fields | {"status": status, "ended_at": ended_at})

    @classmethod
    def decode_for(cls, ask: Heading, data: bytes, stored_at: int) -> Self:
        """Read the outcome of `ask`. One that is unreadable has still ended it, with no answer."""
        try:
            return cls.decode(data)
        except Unreadable as error:
            return cls.of(ask, status="failed", ended_at=stored_at, reason=f"{error}.")


_HEADING = tuple(Heading.model_fields)
_PLACE = ("order", "parent_id", "root_id", "depth", "question", "follows", "unattended")


class Claim(Record):
    """The right to deliver an ask to one session: `<request_id>.<number>` in the deadlines bucket.

    An ask's claims are numbered from 1, and the first write of each number wins. A claim with no session
    withholds the ask: nobody may claim it afterwards.
    """

    number: int = Field(alias="attempt")
    at: int  # when the ask's first delivery was claimed
    instance: str | None = None
    session_id: str | None = None
    order: int | None = None  # the ask's; see `reuse`
    # If it withholds the ask: how that is to end, for whichever bridge gets to end it.
    status: str | None = None
    reason: str | None = None
    released: bool | None = None  # the ask was never written to the session, so this is no delivery


class SessionRecord(Record):
    """One connection of an instance: the value of its key in the presence bucket."""

    session_id: str
    bridge_id: str
    agent: str
    instance: str
    order: int  # of the sessions with one address, the highest is the current one
    capacity: int | None = None
    serial: bool = False
    client_id: str | None = None
    unresponsive: bool | None = None  # connected, but silent for too long to count as online

    @property
    def address(self) -> Address:
        return Address(self.agent, self.instance)


class Turn(Record):
    """An ask's place in a conversation or a chain, in the index stream."""

    request_id: str
    place: int | None = None


class ErasureMark(Turn):
    """An erasure, in the index stream: the last ask that it erased, and when the first and the last began."""

    since: int
    until: int


class Share(Record):
    """A file was uploaded or sent: with this ask or its answer, if there is one."""

    file_id: str
    request_id: str | None = None
    sender: str | None = Field(default=None, alias="from")  # of the message, if it was sent with one


class UploadRecord(Record):
    """An upload that is under way: `<prefix>.upload.<file_id>`."""

    file_id: str
    bridge_id: str


class RefusalRecord(Record):
    """An ask that was refused: `<prefix>.refused`."""

    at: int
    sender: str = Field(alias="from")
    to: str
    status: str
    detail: str


class Secret(Record):
    """A value in the secrets bucket."""

    value: str
