"""Files, to the agent and from it, as the protocol's content blocks."""

import base64
import binascii
import mimetypes
import re
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

from acp import schema

from ...client import AskFailed, FileInfo
from ..runner import Job

Attachment = (
    schema.ImageContentBlock
    | schema.AudioContentBlock
    | schema.ResourceContentBlock
    | schema.EmbeddedResourceContentBlock
)

# What the common models take. Any other image goes as a link.
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_MAX_IMAGE_BYTES = 5 * 1000 * 1000
_NAME_CHARS = 60  # of four bytes at most, in a limit of 255


async def blocks_for(job: Job, folder: Path, can: schema.PromptCapabilities | None) -> list[Attachment]:
    """Save the ask's files under `folder`, and return a block for each. Raises AskFailed."""
    blocks: list[Attachment] = []
    for file in job.ask.files:
        path = folder / _harmless(file.id) / _harmless(file.name)
        path.parent.mkdir(parents=True, exist_ok=True)
        await job.save(file, path)
        if can and can.image and file.media_type in _IMAGE_TYPES and file.size <= _MAX_IMAGE_BYTES:
            data = base64.b64encode(path.read_bytes()).decode()
            blocks.append(schema.ImageContentBlock(data=data, mime_type=file.media_type, uri=path.as_uri()))
        else:
            blocks.append(
                schema.ResourceContentBlock(
                    name=path.name, uri=path.as_uri(), mime_type=file.media_type, size=file.size
                )
            )
    return blocks


def _harmless(name: str) -> str:
    """The asker chose the name. A dot or a dash first would make it a hidden file or an option."""
    return re.sub(r"[^\w.-]", "_", name)[-_NAME_CHARS:].lstrip(".-") or "file"


def own_file(link: schema.ResourceContentBlock) -> Path | None:
    """Return the file that a link names, if it is under the working directory."""
    try:
        url = urlsplit(link.uri)
        path = Path(unquote(url.path)).resolve()
        return path if url.scheme == "file" and path.is_relative_to(Path.cwd()) and path.is_file() else None
    except (ValueError, OSError):
        return None


async def store(job: Job, block: Attachment) -> FileInfo:
    """Upload a file that the agent sent. Raises AskFailed."""
    if isinstance(block, schema.ResourceContentBlock):
        if not (path := own_file(block)):
            raise AskFailed(f"The agent sent a link to the file {block.name!r}, which is no longer there.")
        return await job.store(path, block.name, block.mime_type)
    part = block.resource if isinstance(block, schema.EmbeddedResourceContentBlock) else block
    name = PurePosixPath(unquote(getattr(part, "uri", None) or "")).name
    name = name or f"{block.type}{mimetypes.guess_extension(part.mime_type or '') or ''}"
    if isinstance(part, schema.TextResourceContents):
        return await job.store(part.text.encode(errors="replace"), name, part.mime_type)
    try:
        content = base64.b64decode(part.blob if isinstance(part, schema.BlobResourceContents) else part.data)
    except (binascii.Error, ValueError):
        raise AskFailed(f"The agent sent the file {name!r}, which is not valid base64.") from None
    return await job.store(content, name, part.mime_type)
