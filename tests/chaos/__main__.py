"""`scripts/chaos`"""

import logging
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import click
import uvloop

from bridge.embedded.binary import find

from ..harness.nats import binary
from . import plan
from .run import Run

_SHOWN = 30


@click.command()
@click.option("--seed", default=1, show_default=True, help="Fixes the asks and the faults.")
@click.option("--asks", default=2000, show_default=True, type=click.IntRange(1, 200_000))
@click.option(
    "--rate",
    default=plan.ASKS_PER_SECOND,
    show_default=True,
    type=click.IntRange(1, 500),
    help="Asks started each second.",
)
@click.option("--nats", type=click.Choice(["oldest", "newest"]), help="[default: the system's]")
@click.option("--own-server", is_flag=True, help="One bridge on its own server, by default the newest.")
@click.option("--nats-pauses/--no-nats-pauses", default=True, help="Without them, nodes are only killed.")
@click.option("--bridge-faults/--no-bridge-faults", default=True, help="Whether bridges are struck too.")
@click.option("--without", multiple=True, type=click.Choice(list(plan.SORTS)), help="Leave these faults out.")
@click.option("--keep", is_flag=True, help="Keep the logs, journals and stores of a run that passes, too.")
def chaos(seed, asks, rate, nats, own_server, nats_pauses, bridge_faults, without, keep):
    """Run asks through a cluster, or one bridge on its own server, while parts and links fail.

    Exit 1 on a broken promise, or an ask that is not ok for no known cause.
    """
    logging.getLogger("bridge.client").setLevel(logging.ERROR)
    nats = nats or ("newest" if own_server else None)
    server, directory = binary(nats) if nats else find(), Path(tempfile.mkdtemp(prefix="hermes-chaos-"))
    version = subprocess.check_output([server, "--version"], text=True).strip()
    click.echo(f"{version}, seed {seed}, {asks} asks at {rate} a second, in {directory}")
    without += ("nats-pauses",) * (not nats_pauses) + ("bridge-faults",) * (not bridge_faults)
    run = Run(directory, seed, asks, server, rate=rate, without=without, own_server=own_server)
    report = uvloop.run(run.perform())
    show(report)
    failed = bool(report.violations or report.unexplained)
    if not (failed or keep):
        shutil.rmtree(directory)
    sys.exit(failed)


def show(report):
    click.echo(
        "Faults: " + ", ".join(f"{n} {part} {kind}" for (part, kind), n in sorted(report.faults.items()))
    )
    click.echo("Hits: " + ", ".join(f"{n} {what}" for what, n in sorted(report.hits.items())))
    for part, last_line in report.failed_starts:
        click.echo(f"Failed start of {part}: {last_line}")
    click.echo("Stalls in partitions: " + ", ".join(f"{n} {part}" for part, n in report.stalls.items()))
    click.echo("Outcomes: " + ", ".join(f"{n} {status}" for status, n in report.statuses.most_common()))
    click.echo("Tried: " + ", ".join(f"{n} {what}" for what, n in sorted(report.tried.items())))
    click.echo(f"Longest past a deadline, outages aside: {report.overdue:.1f} s")
    click.echo(f"Begun after the last fault: {report.unstruck}")
    click.echo(f"In history, with the bots' and the greedy agent's asks: {report.stored}")
    if report.replicas:
        click.echo(f"History records on each node: {report.replicas}")
    sizes = report.batches
    joined = f"{sum(sizes)} records in {len(sizes)} batches, of up to {sizes[-1]}" if sizes else "none"
    click.echo(f"Group commit: {joined}")
    if took := report.seconds:
        click.echo(f"Seconds to an outcome: median {took[len(took) // 2]:.1f}, longest {took[-1]:.1f}")
    click.echo(f"Not ok, of all asks: {len(report.causes)}")
    explained = Counter((cause.status, cause.why) for cause in report.causes if cause.why)
    for (status, why), n in sorted(explained.items()):
        click.echo(f"  {n} {status}: {why}")
    click.echo(f"Unexplained: {len(report.unexplained)}")
    for cause in report.unexplained[:_SHOWN]:
        click.echo(f"  {cause.status}: {cause.ask}")
    click.echo(f"Violations: {len(report.violations)}")
    for kind, detail in report.violations[:_SHOWN]:
        click.echo(f"  {kind}: {detail}")


chaos(prog_name="scripts/chaos")
