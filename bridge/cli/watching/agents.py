"""`hermes-bridge agents`"""

import click

from ..client_options import insecure_option, json_option, perform, token_option, url_option
from ..terminal import print_json
from ..text import print_table


@click.command()
@url_option
@token_option
@insecure_option
@json_option
def agents(url: str, token: str | None, insecure: bool, as_json: bool) -> None:
    """List the agents, and who is online."""
    listed = perform(url, token, insecure, "list_agents")
    if as_json:
        print_json(listed)
        return
    rows = [["NAME", "STATE", "INSTANCES", "DESCRIPTION"]]
    for agent in listed:
        state = "online" if agent["online"] else "offline"
        rows.append([agent["name"], state, ",".join(agent["instances"]) or "-", agent["description"]])
    print_table(rows)
