"""pytest's `--installed`, which `scripts/test` passes once it has installed the wheel."""

import sysconfig
from pathlib import Path

import pytest

import bridge

LIST = Path(__file__).with_name("selection.txt")
WHEEL = Path(sysconfig.get_path("purelib")).resolve() / "bridge"


def listed():
    return {line for line in LIST.read_text().splitlines() if line and not line.startswith("#")}


def pytest_addoption(parser):
    parser.addoption("--installed", action="store_true", help="test the wheel; use it through scripts/test")


def pytest_configure(config):
    if config.getoption("installed") and (found := Path(bridge.__file__).resolve().parent) != WHEEL:
        raise pytest.UsageError(
            f"The tests import {found}, not the wheel. Run scripts/test --installed, with relative paths."
        )


def pytest_collection_modifyitems(config, items):
    if config.getoption("installed"):
        names, chosen, others = listed(), [], []
        for item in items:
            is_chosen = item.nodeid.partition("[")[0] in names or item.get_closest_marker("installed")
            (chosen if is_chosen else others).append(item)
        config.hook.pytest_deselected(items=others)
        items[:] = chosen
