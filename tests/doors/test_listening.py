"""Where the bridge listens, and what the container gives it."""

import re
import socket

import pytest
import yaml

from bridge.edge import sockets

from ..harness.docs import ROOT, blocks


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="this machine has no IPv6")
def test_host_of_two_colons_takes_both_families():
    with sockets.bind("::", 0, "--port") as listener:
        for host in ("127.0.0.1", "::1"):
            with socket.create_connection((host, listener.getsockname()[1]), 5) as client:
                accepted, peer = listener.accept()
                accepted.close()
                assert peer[1] == client.getsockname()[1]


def test_compose_passes_on_the_variables_that_the_manual_names_for_langfuse():
    service = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]["bridge"]
    named = set(re.findall(r"LANGFUSE_\w+", (ROOT / "docs/guides/sinks.md").read_text()))
    assert named and named <= set(service["environment"])


def test_docker_steps_set_the_user_that_compose_runs_as():
    service = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]["bridge"]
    (steps,) = (block for block in blocks("docs/guides/deployment.md", "sh") if "docker compose" in block)
    assert re.findall(r"\$\{(\w+)", service["user"]) == re.findall(r"([A-Z_]+)=%s", steps) != []
