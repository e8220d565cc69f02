import subprocess
import sys

import pytest

from ..harness.bridge import BridgeProcess, environment
from ..harness.ports import free_port

WITHOUT = "import sys; sys.modules[sys.argv.pop(1)] = None; from bridge.cli import main; main()"


@pytest.mark.lengthy
def test_server_imports_no_sink_library_of_its_own_accord():
    code = "import sys, bridge.server, bridge.edge.http.doors\n"
    code += "print(*{'langfuse', 'psycopg', 'requests'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


@pytest.mark.parametrize(
    ("extra", "module"), [("postgres", "psycopg"), ("langfuse", "langfuse"), ("otlp", "requests")]
)
@pytest.mark.lengthy
def test_sink_without_its_extra_says_how_to_install_it(tmp_path, nats_server, extra, module):
    nowhere = f"127.0.0.1:{free_port()}"
    settings = {
        "postgres": {"db": {"connection_string": f"postgresql://{nowhere}/db"}},
        "langfuse": {"langfuse": {"public_key": "p", "secret_key": "s", "base_url": f"http://{nowhere}"}},
        "otlp": {"otlp": {"endpoint": f"http://{nowhere}"}},
    }
    bridge = BridgeProcess(tmp_path, nats_server.url, **settings[extra])
    command = [sys.executable, "-c", WITHOUT, module, "serve", "--port", "0", "--config", bridge.config_path]
    done = subprocess.run(
        command, capture_output=True, text=True, env=environment(), cwd=tmp_path, timeout=60
    )
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert f"again with the extra `{extra}`" in done.stderr
