"""The real coding agents: all that each needs to reach a scripted model, and how its model runs a command."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tests.harness import tools
from tests.hermes.model import call

FENCE = Path(__file__).parents[1] / "fence.py"


@dataclass(frozen=True)
class Agent:
    command: tuple  # as the guide gives it
    settings: Callable  # writes any into its home, and returns its variables
    shell: Callable  # the model's call that runs a command
    read: Callable
    write: Callable

    def fenced(self, home, model, *ports):
        """Return its command, with no network but these ports, and its whole environment."""
        ports = ",".join(map(str, (model.server_port, *ports)))
        env = {"HOME": str(home), "PATH": tools.coding_agents()} | self.settings(home, model.url)
        return [sys.executable, str(FENCE), ports, *self.command], env


def claude(home, url):
    return {
        "ANTHROPIC_API_KEY": "unused",
        "ANTHROPIC_BASE_URL": url.removesuffix("/v1"),
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "ENABLE_TOOL_SEARCH": "false",
    }


def codex(home, url):
    (home / ".codex").mkdir(exist_ok=True)
    (home / ".codex/config.toml").write_text(
        'model = "scripted"\nmodel_provider = "mock"\n[model_providers.mock]\n'
        f'name = "mock"\nbase_url = "{url}"\nenv_key = "MOCK_KEY"\nwire_api = "responses"\n'
    )
    return {"MOCK_KEY": "unused"}


def gemini(home, url):
    return {
        "GEMINI_API_KEY": "unused",
        "GOOGLE_GEMINI_BASE_URL": url.removesuffix("/v1"),
        "GEMINI_CLI_TRUST_WORKSPACE": "true",
    }


def opencode(home, url):
    model = {"cost": {"input": 10, "output": 100}, "limit": {"context": 200_000, "output": 4096}}
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "models": {"m": model, "other": model},
        "options": {"baseURL": url, "apiKey": "unused"},
    }
    config = home / ".config/opencode/opencode.json"
    config.parent.mkdir(parents=True, exist_ok=True)
    config.write_text(json.dumps({"model": "mock/m", "provider": {"mock": provider}}))
    off = ("MODELS_FETCH", "AUTOUPDATE", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
    return {f"OPENCODE_DISABLE_{name}": "1" for name in off}


def escalated(command):
    """Codex's model asks to leave the sandbox, in which nothing can be written."""
    return call("exec_command", cmd=command, sandbox_permissions="require_escalated", justification="Please.")


AGENTS = {
    "claude": Agent(
        ("claude-agent-acp",),
        claude,
        lambda command: call("Bash", command=command),
        lambda path: call("Read", file_path=str(path)),
        lambda path, text: call("Write", file_path=str(path), content=text),
    ),
    "codex": Agent(
        ("codex-acp",),
        codex,
        escalated,
        lambda path: call("exec_command", cmd=f"cat {path}"),
        lambda path, text: call(
            "exec_command",
            cmd=f"apply_patch <<'END'\n*** Begin Patch\n*** Add File: {path}\n+{text}*** End Patch\nEND",
        ),
    ),
    "gemini": Agent(
        ("gemini", "--acp", "-m", "gemini-2.5-flash"),
        gemini,
        lambda command: call("run_shell_command", command=command, description="Do it."),
        lambda path: call("read_file", file_path=str(path)),
        lambda path, text: call("write_file", file_path=str(path), content=text),
    ),
    "opencode": Agent(
        ("opencode", "acp"),
        opencode,
        lambda command: call("bash", command=command, description="Do it."),
        lambda path: call("read", filePath=str(path)),
        lambda path, text: call("write", filePath=str(path), content=text),
    ),
}
