"""A standard NATS object store, read and written through its underlying stream."""

import base64
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NamedTuple

from ..protocol.json_codec import decode, encode
from ..protocol.media import guess_media_type
from ..protocol.results import FileInfo
from ..protocol.sizes import CHUNK_BYTES
from .jetstream import JetStream, Stored
from .overwriting import Overwriter

_DIGEST = "SHA-256="


class StoredFile(NamedTuple):
    """A complete file, and the agent that uploaded it."""

    info: FileInfo
    owner: str
    stored_at: int = 0  # known once it has been read back


def room_for(size: int) -> int:
    """Return about how much of the stream a file of this size takes."""
    return size + 600 + 150 * (size // CHUNK_BYTES)


def owner_and_room(description: Stored) -> tuple[str, int]:
    meta = decode(description.data)
    return meta.get("metadata", {}).get("owner", ""), room_for(meta.get("size", 0))


class Objects:
    """The chunks and descriptions of files. Each file is an object, named by the file's id."""

    def __init__(self, js: JetStream, bucket: str) -> None:
        self.stream = f"OBJ_{bucket}"
        self.overwriter = Overwriter(js, self.stream)
        self._js = js
        self._bucket = bucket
        self.descriptions = f"$O.{bucket}.M.>"

    async def ensure(self) -> None:
        # No max_bytes: the server would set the whole quota aside, and refuse the stream on a small disk.
        subjects = [f"$O.{self._bucket}.C.>", f"$O.{self._bucket}.M.>"]
        await self._js.ensure(self.stream, subjects, discard="new", allow_rollup_hdrs=True, allow_direct=True)

    def _chunks(self, file_id: str) -> str:
        return f"$O.{self._bucket}.C.{file_id}"

    def _meta(self, file_id: str) -> str:
        return f"$O.{self._bucket}.M.{base64.urlsafe_b64encode(file_id.encode()).decode()}"

    async def used(self) -> int:
        """Return the bytes that all files take, unfinished ones too."""
        return int((await self._js.state(self.stream))["bytes"])

    async def add_chunk(self, file_id: str, number: int, data: bytes) -> None:
        await self._js.append(self._chunks(file_id), data, {"Nats-Msg-Id": f"{file_id}.{number}"})

    async def count_chunks(self, file_id: str) -> int:
        subject = self._chunks(file_id)
        state = (await self._js.info(self.stream, {"subjects_filter": subject}))["state"]
        return int(state.get("subjects", {}).get(subject, 0))

    async def chunk(self, file_id: str, seq: int) -> Stored | None:
        """Return the file's first chunk at or after this sequence."""
        return await self._js.next(self.stream, seq, self._chunks(file_id))

    async def describe(self, file: StoredFile) -> None:
        """Write the object's metadata. Until then, `find` does not see the file."""
        info = file.info
        meta = {
            "name": info.id,
            "description": info.name,
            "metadata": {"v": "1", "owner": file.owner, "media_type": info.media_type},
            "options": {"max_chunk_size": CHUNK_BYTES},
            "bucket": self._bucket,
            "nuid": info.id,
            "size": info.size,
            "chunks": -(-info.size // CHUNK_BYTES),
            "mtime": datetime.now(UTC).isoformat(),
            "digest": _DIGEST + base64.urlsafe_b64encode(bytes.fromhex(info.sha256)).decode(),
        }
        await self._js.append(self._meta(info.id), encode(meta), {"Nats-Rollup": "sub"})

    async def find(self, file_id: str) -> StoredFile | None:
        stored = await self._js.last(self.stream, self._meta(file_id))
        if stored is None or (meta := decode(stored.data)).get("deleted"):
            return None
        sha256 = base64.urlsafe_b64decode(meta["digest"].removeprefix(_DIGEST)).hex()
        name = meta["description"]
        media_type = meta["metadata"].get("media_type") or guess_media_type(name)
        info = FileInfo(id=file_id, name=name, size=meta["size"], sha256=sha256, media_type=media_type)
        return StoredFile(info, meta["metadata"]["owner"], stored.time)

    async def overwrite_description(self, file_id: str) -> None:
        await self.overwriter.overwrite(self._meta(file_id))

    async def overwrite(self, file_id: str) -> None:
        await self.overwrite_description(file_id)
        await self.overwriter.overwrite(self._chunks(file_id))

    async def interrupted(self, file_ids: Iterable[str]) -> set[str]:
        """Return those of these overwritten files of which a part may yet be on the disk."""
        files = {subject(id_): id_ for id_ in file_ids for subject in (self._meta, self._chunks)}
        return {files[subject] for subject in await self.overwriter.interrupted(files)}

    async def flush_raft_logs(self) -> None:
        await self.overwriter.flush_raft_logs(self._chunks("padding"))

    async def drop_description(self, file_id: str) -> None:
        await self._js.remove(self.stream, self._meta(file_id))

    async def drop_chunks(self, file_id: str) -> None:
        await self._js.remove(self.stream, self._chunks(file_id))
