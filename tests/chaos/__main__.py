"""`scripts/chaos`"""

import asyncio
import logging
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from bridge.bus.embedded.binary import find

from ..harness.nats import binary
from .run import Run

_SHOWN = 30


@click.command()
@click.option("--seed", default=1, show_default=True, help="Fixes the asks and the faults.")
@click.option("--asks", default=2000, show_default=True, type=click.IntRange(1, 50_000))
@click.option("--nats", type=click.Choice(["oldest", "2.10", "newest"]), help="[default: the system's]")
@click.option("--nats-pauses/--no-nats-pauses", default=True, help="Without them, nodes are only killed.")
@click.option("--bridge-faults/--no-bridge-faults", default=True, help="Whether bridges are struck too.")
@click.option("--keep", is_flag=True, help="Keep the logs, journals and stores of a run that passes, too.")
def chaos(seed, asks, nats, nats_pauses, bridge_faults, keep):
    """Run asks through a cluster while its parts are killed and paused. Exit 1 on a broken promise."""
    logging.getLogger("bridge.client").setLevel(logging.ERROR)
    server, directory = binary(nats) if nats else find(), Path(tempfile.mkdtemp(prefix="hermes-chaos-"))
    version = subprocess.check_output([server, "--version"], text=True).strip()
    click.echo(f"{version}, seed {seed}, {asks} asks, in {directory}")
    run = Run(directory, seed, asks, server, nats_pauses=nats_pauses, bridge_faults=bridge_faults)
    report = asyncio.run(run.perform())
    click.echo(
        "Faults: " + ", ".join(f"{n} {part} {kind}" for (part, kind), n in sorted(report.faults.items()))
    )
    click.echo("Outcomes: " + ", ".join(f"{n} {status}" for status, n in report.statuses.most_common()))
    click.echo(f"In history, with the bots' own asks: {report.stored}")
    click.echo(f"History records on each node: {report.replicas}")
    if took := report.seconds:
        click.echo(f"Seconds to an outcome: median {took[len(took) // 2]:.1f}, longest {took[-1]:.1f}")
    click.echo(f"Violations: {len(report.violations)}")
    for kind, detail in report.violations[:_SHOWN]:
        click.echo(f"  {kind}: {detail}")
    if not (report.violations or keep):
        shutil.rmtree(directory)
    sys.exit(bool(report.violations))


chaos(prog_name="scripts/chaos")
