"""Options shared by the commands that work on the bridge's own files."""

from pathlib import Path

import click

config_option = click.option(
    "--config",
    "config_path",
    type=click.Path(path_type=Path, readable=False),
    default="config.yaml",
    envvar="HERMES_BRIDGE_CONFIG",
    show_default=True,
    show_envvar=True,
    help="The configuration file.",
)

data_dir_option = click.option(
    "--data-dir",
    type=click.Path(path_type=Path, file_okay=False),
    default=".hermes-bridge",
    envvar="HERMES_BRIDGE_DATA_DIR",
    show_default=True,
    show_envvar=True,
    help="Where the bridge's own nats-server keeps its data and credentials.",
)
