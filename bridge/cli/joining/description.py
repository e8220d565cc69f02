"""`--description`, for `install` and `run`."""

import click

from ...protocol.addresses import check_description


def _read(ctx: click.Context, param: click.Parameter, value: str | None) -> str | None:
    try:
        return None if value is None else check_description(" ".join(value.split()).encode().decode())
    except UnicodeError:
        raise click.BadParameter("it is not UTF-8 text.") from None
    except ValueError as error:
        raise click.BadParameter(f"{error}.") from None


description_option = click.option(
    "--description",
    metavar="TEXT",
    callback=_read,
    help="What this agent does, for others to choose it by. It is kept until changed; empty text clears it.",
)
