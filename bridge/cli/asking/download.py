"""`hermes-bridge download`"""

import asyncio
import sys
from pathlib import Path

import click

from ..client_options import insecure_option, open_client, token_option, url_option


@click.command()
@click.argument("file_id")
@click.argument("path", type=click.Path(dir_okay=False, allow_dash=True))
@url_option
@token_option
@insecure_option
def download(file_id: str, path: str, url: str, token: str | None, insecure: bool) -> None:
    """Save a file that you uploaded or were sent.

    A PATH of - is standard output. A file at PATH is replaced only once the checksum holds.
    """

    async def fetch() -> None:
        async with open_client(url, token, insecure) as client:
            if path == "-":
                sys.stdout.buffer.write(await client.download(file_id))
            else:
                await client.download(file_id, Path(path))

    try:
        asyncio.run(fetch())
    except OSError as error:
        raise click.FileError(path, error.strerror) from None
