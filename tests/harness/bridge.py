"""Real `hermes-bridge serve` processes."""

import asyncio
import inspect
import os
import signal
import ssl
import subprocess
import sys
import time
import urllib.error
import urllib.request

import yaml

from bridge import connect

from .forks import Forked, run_forked
from .ports import free_port

NAMES = ("alice", "bob", "carol", "dave")
ADMIN_TOKEN = "admin-3f9c1b7e5a2d4c68"
COMMAND = [sys.executable, "-m", "bridge"]
# For httpx clients of plain HTTP. Each would otherwise spend 50 ms on loading the system's certificates.
PLAIN_HTTP = {"trust_env": False, "verify": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}
# The machine's own settings must not reach a bridge under test.
_AMBIENT = ("NATS_URL", "DATABASE_URL", "HOST", "PORT", "HERMES_BRIDGE_URL", "HERMES_BRIDGE_TOKEN")


def token(name):
    return f"k7-{name.encode().hex()}-9d41c6b2e8"


def agent(name, **more):
    return {"name": name, "token": token(name), **more}


def environment(**more):
    return {key: value for key, value in os.environ.items() if key not in _AMBIENT} | more


async def eventually(check, seconds=20):
    """Return the first true result of `check`, which may be async."""
    deadline, pause = time.monotonic() + seconds, 0.002
    while True:
        result = check()
        if inspect.isawaitable(result):
            result = await result
        if result:
            return result
        assert time.monotonic() < deadline, f"not true within {seconds} s: {inspect.getsource(check).strip()}"
        await asyncio.sleep(pause := min(2 * pause, 0.05))


class BridgeProcess:
    """`settings` are keys of config.yaml. With no `nats_url`, the bridge runs its own nats-server.

    A test's bridge is forked, unless it has its own `command` or session, or is `fresh`. Ask for that to look
    at its memory or at how Python exits, and to give Python itself a variable in `env`. One with a `prelude`
    is fresh, and runs that code first.
    """

    command = COMMAND
    own_session = False
    may_fork = False  # conftest.py sets it, so the benchmarks never fork

    def __init__(self, directory, nats_url=None, *, env=None, fresh=False, prelude=None, **settings):
        self.directory = directory
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.ws_url = f"ws://127.0.0.1:{self.port}/bridge/connect"
        self.config_path = directory / "config.yaml"
        self.data_dir = directory / "data"
        self.process = None
        self._env = env or {}
        self._fresh = fresh
        place = {"url": nats_url} if nats_url else {"port": free_port()}
        self.settings = {"agents": [agent(name) for name in NAMES], "admin_token": ADMIN_TOKEN, **settings}
        self.settings["nats"] = place | settings.get("nats", {})
        directory.mkdir(parents=True, exist_ok=True)
        self.write_config()
        if prelude:
            (directory / "sitecustomize.py").write_text(prelude)
            self._env, self._fresh = self._env | {"PYTHONPATH": str(directory)}, True

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    @property
    def pid(self):
        return self.process.pid

    @property
    def nats_pid(self):
        return int((self.data_dir / "nats.pid").read_text())

    @property
    def log(self):
        return (self.directory / "bridge.log").read_text()

    @property
    def _forks(self):
        return self.may_fork and self.command == COMMAND

    def write_config(self, **changes):
        self.settings |= changes
        self.config_path.write_text(yaml.safe_dump(self.settings, allow_unicode=True))

    def launch(self):
        args = ["serve", "--port", str(self.port), "--config", self.config_path, "--data-dir", self.data_dir]
        env, log_path = environment(**self._env), self.directory / "bridge.log"
        if self._forks and not (self._fresh or self.own_session):
            self.process = Forked(args, env, stdout=log_path, stderr=log_path)
            return
        with open(log_path, "a") as log:
            self.process = subprocess.Popen(
                [*self.command, *args],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=env,
                start_new_session=self.own_session,
            )

    def start(self):
        """Blocks until /ready. From a test whose clients must keep running, use `restart`."""
        self.launch()
        deadline = time.monotonic() + 60
        while not self.is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise AssertionError(f"The bridge did not start:\n{self.log}")
            time.sleep(0.02)
        return self

    async def restart(self):
        await asyncio.to_thread(self.stop)
        await asyncio.to_thread(self.start)

    def is_ready(self):
        try:
            with urllib.request.urlopen(f"{self.url}/ready", timeout=5):
                return True
        except urllib.error.HTTPError as error:
            error.close()
        except OSError as error:
            # Plain HTTP to a bridge that serves TLS is cut off, which shows that it is listening.
            return "tls" in self.settings and not isinstance(error, urllib.error.URLError)
        return False

    def signal(self, number):
        self.process.send_signal(number)

    def pause(self):
        self.signal(signal.SIGSTOP)

    def resume(self):
        self.signal(signal.SIGCONT)

    def kill(self):
        self.process.kill()
        self.process.wait(10)

    def stop(self):
        if self.process and self.process.poll() is None:
            self.resume()
            self.process.terminate()
            try:
                self.process.wait(15)
            finally:
                self.kill()

    def connect(self, name, **options):
        """The Python client over WebSocket, as an async context manager."""
        return connect(self.ws_url, token=token(name), **options)

    def admin(self):
        return connect(self.ws_url, token=ADMIN_TOKEN, capacity=0)

    async def cli(self, *args, name=None, stdin=b"", fresh=False):
        """Run a client command against this bridge, as `name` or the admin.

        If the bridge may be forked, the command is forked too, and its streams are then files. `fresh`
        gives it a real start, and pipes.
        """
        env = environment(
            HERMES_BRIDGE_URL=self.url, HERMES_BRIDGE_TOKEN=token(name) if name else ADMIN_TOKEN
        )
        if self._forks and not fresh:
            return await asyncio.to_thread(run_forked, args, env, stdin=stdin)
        return await asyncio.to_thread(
            subprocess.run, [*self.command, *args], input=stdin, capture_output=True, env=env, timeout=90
        )
