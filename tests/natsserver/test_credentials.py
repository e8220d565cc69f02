"""`nats.credentials` and `nats.tls`, against servers that demand them."""

import base64
import json
import secrets

import nkeys
import pytest

from bridge.config import ConfigError, load

from ..harness.bridge import BridgeProcess
from ..harness.nats import NatsServer
from ..harness.transports import certificate

UNLIMITED = {"subs": -1, "data": -1, "payload": -1}


def key(kind):
    return nkeys.from_seed(nkeys.encode_seed(secrets.token_bytes(32), kind))


def jwt(issuer, subject, **claims):
    def encoded(data):
        return base64.urlsafe_b64encode(data).decode().rstrip("=")

    header = {"typ": "JWT", "alg": "ed25519-nkey"}
    names = {"iss": issuer.public_key.decode(), "sub": subject.public_key.decode()}
    body = {**names, "iat": 1, "nats": {**claims, "version": 2}}
    signed = ".".join(encoded(json.dumps(part).encode()) for part in (header, body))
    return f"{signed}.{encoded(issuer.sign(signed.encode()))}"


async def test_bridge_logs_in_with_a_creds_file_even_one_saved_on_windows(tmp_path):
    operator, user = key(nkeys.PREFIX_BYTE_OPERATOR), key(nkeys.PREFIX_BYTE_USER)
    system, account = key(nkeys.PREFIX_BYTE_ACCOUNT), key(nkeys.PREFIX_BYTE_ACCOUNT)
    limits = {**UNLIMITED, "conn": -1, "disk_storage": -1, "streams": -1, "consumer": -1}
    accounts = {
        system.public_key.decode(): jwt(operator, system, type="account"),
        account.public_key.decode(): jwt(operator, account, type="account", limits=limits),
    }
    config = f"""
        operator: {jwt(operator, operator, type="operator")}
        system_account: {system.public_key.decode()}
        resolver: MEMORY
        resolver_preload: {json.dumps(accounts)}
    """
    creds = tmp_path / "bridge.creds"
    creds.write_text(
        f"-----BEGIN NATS USER JWT-----\n{jwt(account, user, type='user', **UNLIMITED)}\n"
        "------END NATS USER JWT------\n\n"
        f"-----BEGIN USER NKEY SEED-----\n{user.seed.decode()}\n------END USER NKEY SEED------\n",
        newline="\r\n",
    )
    with (
        NatsServer(tmp_path / "nats", extra_config=config) as server,
        BridgeProcess(tmp_path / "bridge", server.url, nats={"credentials": str(creds)}) as bridge,
    ):
        async with bridge.connect("alice") as alice:
            assert (await alice.ask("bob", "stored", queue=True, wait_seconds=0)).status == "pending"


def test_bridge_trusts_the_named_authority_and_shows_its_own_certificate(tmp_path):
    tls = certificate(tmp_path)
    files = {"cert_file": tls["cert"], "key_file": tls["key"], "ca_file": tls["cert"]}
    with (
        NatsServer(tmp_path / "nats", extra_config=f"tls: {json.dumps(files | {'verify': True})}") as server,
        BridgeProcess(tmp_path / "bridge", server.url, nats={"tls": tls | {"ca": tls["cert"]}}) as bridge,
    ):
        assert bridge.is_ready()


def test_file_that_is_no_creds_file_is_named(tmp_path):
    bridge = BridgeProcess(tmp_path, "nats://127.0.0.1:1", nats={"credentials": "config.yaml"})
    with pytest.raises(ConfigError, match=r"nats\.credentials.*is not a NATS \.creds file"):
        load(bridge.config_path)
