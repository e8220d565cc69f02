"""A real PostgreSQL that a test can stop and start again."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg

from .ports import free_port
from .tools import postgres_bin

START_SECONDS = 60
# Becomes the server, and leaves a watcher that ends it when the test process's end of the pipe closes.
LAUNCHER = '{ (read -r _ <&3; kill -QUIT 0) & } 3<&0; exec "$@" </dev/null'


class Postgres:
    """A context manager. The server keeps its port and its data across restarts."""

    def __init__(self):
        self.port = free_port()
        self.url = f"postgresql://bridge:pg-7c1e94d2@127.0.0.1:{self.port}/postgres"
        self._bin = postgres_bin()
        self._process = None
        # PostgreSQL refuses to run as root, and no other user can enter root's pytest directories.
        self._directory = Path(tempfile.mkdtemp(prefix="hermes-bridge-postgres-"))
        self._options = {"cwd": self._directory}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(self._directory, nobody.pw_uid, nobody.pw_gid)
            self._options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._directory)

    def _create(self):
        settings = ["--username=bridge", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"]
        done = subprocess.run(
            [self._bin / "initdb", "data", *settings], capture_output=True, text=True, **self._options
        )
        assert done.returncode == 0, done.stdout + done.stderr

    def start(self):
        """Start the server, and return when it takes queries."""
        if not (self._directory / "data").exists():
            self._create()
        log = self._directory / "postgres.log"
        command = [
            self._bin / "postgres",
            "-D",
            "data",
            "-h",
            "127.0.0.1",
            "-p",
            str(self.port),
            "-k",
            "",
            "-F",
        ]
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", LAUNCHER, "postgres", *command],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
                **self._options,
            )
        deadline = time.monotonic() + START_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            try:
                self.query("SELECT 1")
                return self
            except psycopg.OperationalError:
                time.sleep(0.05)
        self.stop()
        raise RuntimeError(f"PostgreSQL did not start:\n{log.read_text(errors='replace')[-2000:]}")

    def serve_tls(self, cert, key):
        """Restart with this certificate."""
        self.stop()
        data = self._directory / "data"
        for source, name in ((cert, "server.crt"), (key, "server.key")):
            shutil.copy(source, data / name)
            os.chown(data / name, data.stat().st_uid, data.stat().st_gid)
        (data / "postgresql.auto.conf").write_text("ssl = on\n")
        self.start()

    def stop(self):
        """Stop the server, cutting its clients off."""
        if self._process:
            self._process.send_signal(signal.SIGINT)
            try:
                self._process.wait(30)
            finally:
                self._process.stdin.close()
                self._process = None

    def query(self, statement, values=None):
        """Run one statement, and return its rows as dicts."""
        with psycopg.connect(self.url, autocommit=True, row_factory=psycopg.rows.dict_row) as connection:
            cursor = connection.execute(statement, values)
            return cursor.fetchall() if cursor.description else []
