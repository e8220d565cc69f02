"""config.yaml gains the plugin and loses nothing."""

import re

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from bridge.installer import Access, InstallError, Plan, Removal

ACCESS = Access(url="wss://bridge.test/bridge/connect", token="secret", insecure=False)
BLOCK = "plugins:\n  enabled:\n    - hermes-bridge\n"
MAY_WAKE = {"hermes-bridge": {"allow_gateway_injection": True}}
# Where it goes does not matter, so the cases below leave it out.
ENTRY = re.compile(
    r" +entries:\s+hermes-bridge:\s+allow_gateway_injection: true(\r\n|\r|\n)"
    r"|entries: \{hermes-bridge: \{allow_gateway_injection: true\}\}, "
)
ODD = "# mine\nmode: 0755\nflag:   yes  # on\nwhen: 12:30\nnan: .nan\ntext: |\n    été\n\n    b\n"


def installed(home, text):
    (home / "config.yaml").write_bytes(text.encode())
    list(Plan(home, ACCESS).apply())
    after = (home / "config.yaml").read_bytes().decode()
    assert yaml.safe_load(after)["plugins"]["entries"] == MAY_WAKE
    return ENTRY.sub("", after)


def uninstalled(home):
    list(Removal(home).apply())
    return (home / "config.yaml").read_bytes().decode()


CASES = {
    "empty": ("", BLOCK),
    "only a comment": ("# soon\n", "# soon\n" + BLOCK),
    "only a document start": ("---\n", "---\n" + BLOCK),
    "odd values": (ODD, ODD + BLOCK),
    "document end": ("a: 1\n...\n", f"a: 1\n{BLOCK}...\n"),
    "empty mapping": ("{}\n", "{plugins: {enabled: [hermes-bridge]}}\n"),
    "bare plugins": ("plugins:  # mine\nb: 1\n", "plugins:  # mine\n  enabled:\n    - hermes-bridge\nb: 1\n"),
    "null plugins": ("plugins: null # none\n", "plugins: {enabled: [hermes-bridge]} # none\n"),
    "other keys": (
        "plugins:\n    # why\n    disabled: [x]\n",
        "plugins:\n    enabled:\n      - hermes-bridge\n    # why\n    disabled: [x]\n",
    ),
    "bare enabled": ("plugins:\n  enabled:\n  # - old\n", BLOCK + "  # - old\n"),
    "empty list": ("plugins:\n  enabled: []  # none\n", "plugins:\n  enabled: [hermes-bridge]  # none\n"),
    "flow list": ("plugins: {enabled: ['a', b,]}\n", "plugins: {enabled: ['a', b, hermes-bridge,]}\n"),
    "block list": (
        "plugins:\n  enabled:\n  - a  # first\n\n# next\nb: 1\n",
        "plugins:\n  enabled:\n  - a  # first\n  - hermes-bridge\n\n# next\nb: 1\n",
    ),
    "repeated key": (
        "plugins: {enabled: [a]}\nplugins: {enabled: [b]}\n",
        "plugins: {enabled: [a]}\nplugins: {enabled: [b, hermes-bridge]}\n",
    ),
    "merged list": (
        "base: &base {enabled: [a]}\nplugins:\n  <<: *base\n",
        "base: &base {enabled: [a]}\nplugins:\n  enabled:\n    - a\n    - hermes-bridge\n  <<: *base\n",
    ),
    "disabled alone": (BLOCK + "  disabled:\n    - hermes-bridge\n", BLOCK + "  disabled: []\n"),
    "disabled with a comment": (
        BLOCK + "  disabled:\n    - hermes-bridge  # broke\n    - b\n",
        BLOCK + "  disabled:\n    # broke\n    - b\n",
    ),
    "disabled twice": (
        BLOCK + "  disabled: [hermes-bridge, a, hermes-bridge]\n",
        BLOCK + "  disabled: [a]\n",
    ),
    "mcp block": (
        BLOCK + "mcp_servers:\n  hermes-bridge:\n    url: u\n  other:\n    url: v\n",
        BLOCK + "mcp_servers:\n  hermes-bridge:\n    enabled: false\n    url: u\n  other:\n    url: v\n",
    ),
    "mcp block that is on": (
        BLOCK + "mcp_servers:\n  hermes-bridge:\n    enabled: yes # on\n",
        BLOCK + "mcp_servers:\n  hermes-bridge:\n    enabled: false # on\n",
    ),
}
SAVED = {
    "plain": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: "\ufeff" + text,
}


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("case", CASES)
def test_only_the_needed_text_changes_and_only_once(tmp_path, case, saved):
    before, after = map(SAVED[saved], CASES[case])
    after = after if before else BLOCK
    assert installed(tmp_path, before) == after
    assert installed(tmp_path, after) == after


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize(
    "before",
    [
        *(CASES[case][0] for case in ("empty", "only a comment", "odd values", "document end")),
        *(CASES[case][0] for case in ("empty mapping", "other keys", "flow list", "block list")),
        "plugins:\n  enabled: [a]\n\n# next\nplatform_toolsets:\n  cli: [web]  # mine\n",
    ],
)
def test_an_uninstall_gives_back_the_same_bytes(tmp_path, before, saved):
    before = SAVED[saved](before)
    (tmp_path / "config.yaml").write_bytes(before.encode())
    list(Plan(tmp_path, ACCESS, ["web", "bridge"]).apply())
    assert uninstalled(tmp_path) == before


@pytest.mark.parametrize("case", CASES)
def test_an_uninstall_keeps_every_comment_and_leaves_no_trace_of_the_plugin(tmp_path, case):
    installed(tmp_path, CASES[case][0])
    after = uninstalled(tmp_path)
    assert re.findall("#.*", after) == re.findall("#.*", CASES[case][0])
    assert "hermes-bridge" not in str((yaml.safe_load(after) or {}).get("plugins"))


@pytest.mark.parametrize("case", sorted(CASES.keys() - {"odd values"}))
def test_a_missing_final_newline_changes_no_value(tmp_path, case):
    before, after = CASES[case]
    assert yaml.safe_load(installed(tmp_path, before.rstrip("\n"))) == yaml.safe_load(after)


def test_text_that_ends_the_file_without_a_newline_does_not_gain_one(tmp_path):
    after = yaml.safe_load(installed(tmp_path, "a: 1\nprompt: |\n  Be brief."))
    assert after == {"a": 1, "prompt": "Be brief.", "plugins": {"enabled": ["hermes-bridge"]}}


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"a: 1\napi_key: 'hunter2\n", "not valid YAML.* at line 3"),
        (b"a:\n\tb: 1\n", "not valid YAML.* at line 2"),
        (b"a: 1\n---\nb: 2\n", "not valid YAML"),
        (b"a: \x00\n", "not valid YAML"),
        ("a: 1\n".encode("utf-16"), "not UTF-8"),
        (b"- a\n", "top level is not a mapping"),
        (b"plugins: [a]\n", "plugins is not a mapping"),
        (b"plugins: {enabled: a}\n", "plugins.enabled is not a list"),
        (b"mine: &both [a]\nplugins: {enabled: *both}\n", r"alias. Set it to \[a, hermes-bridge\] yourself"),
    ],
)
def test_a_config_that_cannot_be_edited_is_refused_with_the_reason(tmp_path, content, reason):
    (tmp_path / "config.yaml").write_bytes(content)
    with pytest.raises(InstallError, match=reason) as refusal:
        Plan(tmp_path, ACCESS)
    assert "hunter2" not in str(refusal.value)


names = st.none() | st.lists(st.sampled_from(["a", "b c", "hermes-bridge", "#", "é"]), max_size=3)
server = st.fixed_dictionaries({"url": st.text()}, optional={"enabled": st.sampled_from([True, False, None])})
configs = st.fixed_dictionaries(
    {},
    optional={
        "agent": st.dictionaries(st.text(max_size=5), st.text(max_size=30), max_size=2),
        "mcp_servers": st.dictionaries(st.sampled_from(["hermes-bridge", "other"]), server),
        "plugins": st.none() | st.fixed_dictionaries({}, optional={"enabled": names, "disabled": names}),
        "z": st.text(),
    },
)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(configs, st.sampled_from([True, False, None]), st.sampled_from([2, 4]), st.sampled_from([20, 80]))
@pytest.mark.lengthy
def test_any_dumped_config_keeps_its_other_values(tmp_path_factory, config, flow, indent, width):
    text = yaml.safe_dump(config, default_flow_style=flow, indent=indent, width=width)
    home = tmp_path_factory.mktemp("home")
    installed(home, text)
    after = yaml.safe_load((home / "config.yaml").read_text())
    del after["plugins"]["entries"]
    plugins = config["plugins"] = config.get("plugins") or {}
    if "hermes-bridge" not in (plugins.get("enabled") or []):
        plugins["enabled"] = [*(plugins.get("enabled") or []), "hermes-bridge"]
    if plugins.get("disabled"):
        plugins["disabled"] = [name for name in plugins["disabled"] if name != "hermes-bridge"]
    config.get("mcp_servers", {}).get("hermes-bridge", {})["enabled"] = False
    assert after == config

    after = yaml.safe_load(uninstalled(home)) or {}
    others = [name for name in plugins["enabled"] if name != "hermes-bridge"]
    assert after.get("plugins", {}).get("enabled", []) == others
    assert [after.get(key) for key in ("agent", "z")] == [config.get(key) for key in ("agent", "z")]
