"""`fetch_file`, the one tool that is not an operation of the bridge: it puts an attachment on disk."""

import re
import secrets
from pathlib import Path

from gateway.platforms.base import get_document_cache_dir
from pydantic import Field
from tools.credential_files import to_agent_visible_cache_path

from .acp import Arguments, Client, Operation

_NAME_CHARS = 50


class FetchFile(Arguments):
    id: str = Field(description="The file's id, as listed in the ask or the answer.")


FETCH_FILE = Operation(
    name="fetch_file",
    description="Save a file that another agent attached to an ask or an answer, and return its `path`.",
    arguments=FetchFile,
    result=dict,
)


async def fetch(client: Client, file_id: str) -> dict[str, object]:
    """Hermes empties its document cache daily, and mounts it in a Docker sandbox."""
    draft = Path(get_document_cache_dir(), f"doc_{secrets.token_hex(6)}")
    file = await client.download(file_id.strip(), draft)
    name = re.sub(r"[^\w.-]", "_", file.name)[-_NAME_CHARS:]
    path = draft.rename(draft.with_name(f"{draft.name}_{name}"))
    return {"path": to_agent_visible_cache_path(str(path)), "name": file.name, "size": file.size}
