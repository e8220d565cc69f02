"""The list of tests that run on the wheel."""

import re

from ..harness.tools import ROOT
from .selection import LIST, listed


def missing(names):
    def exists(file, _, function):
        path = ROOT / file
        return path.is_file() and re.search(rf"^(async )?def {re.escape(function)}\(", path.read_text(), re.M)

    return sorted(name for name in names if not exists(*name.partition("::")))


def test_every_listed_test_exists():
    assert missing(listed()) == [], f"Put the tests that took their place in {LIST.relative_to(ROOT)}."


def test_a_renamed_test_and_a_moved_file_count_as_missing():
    gone = ["tests/installed/test_gone.py::test_any", "tests/installed/test_selection.py::test_every_listed"]
    assert missing(gone) == gone
