"""`--file`, for `ask` and `reply`."""

from collections.abc import Sequence
from pathlib import Path

import click

from ...client import Client
from ...protocol.arguments import MAX_FILES


def _check_count(ctx: click.Context, param: click.Parameter, paths: Sequence[Path]) -> Sequence[Path]:
    if len(paths) > MAX_FILES:
        raise click.BadParameter(f"give at most {MAX_FILES} files.")
    return paths


file_option = click.option(
    "--file",
    "paths",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    callback=_check_count,
    help="Upload this file and attach it. Repeatable.",
)


async def upload_all(client: Client, paths: Sequence[Path]) -> list[str]:
    try:
        return [(await client.upload(path)).id for path in paths]
    except OSError as error:
        raise click.ClickException(f"Cannot read a file: {error}.") from None
