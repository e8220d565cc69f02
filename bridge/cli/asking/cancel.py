"""`hermes-bridge cancel`"""

import sys

import click

from ..client_options import insecure_option, json_option, perform, token_option, url_option
from ..terminal import print_json
from ..text import tell


@click.command()
@click.argument("request_id")
@url_option
@token_option
@insecure_option
@json_option
def cancel(request_id: str, url: str, token: str | None, insecure: bool, as_json: bool) -> None:
    """Withdraw an ask, and those made on its behalf.

    The exit status is 1 if it had already ended in another way.
    """
    outcome = perform(url, token, insecure, "cancel_ask", request_id=request_id)
    status = outcome["status"]
    if as_json:
        print_json(outcome)
    elif "request_id" not in outcome:
        tell(f"{status}: {outcome['detail']}")
    elif status != "cancelled":
        tell(f"The ask had already ended as {status}. See: hermes-bridge wait {outcome['request_id']}")
    sys.exit(0 if status == "cancelled" else 1)
