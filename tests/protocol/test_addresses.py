import pytest

from bridge.protocol.addresses import base_url, connect_url


@pytest.mark.parametrize(
    "given",
    [
        "https://ws.example.com:8443/team",
        " HTTPS://ws.example.com:8443/team/ ",
        "https://ws.example.com:8443/team/bridge/connect",
        "wss://ws.example.com:8443/team",
        "wss://ws.example.com:8443/team/bridge/connect/",
    ],
)
def test_either_url_of_a_bridge_gives_both(given):
    assert base_url(given) == "https://ws.example.com:8443/team"
    assert connect_url(given) == "wss://ws.example.com:8443/team/bridge/connect"


def test_a_plain_url_stays_plain():
    assert connect_url("http://[::1]:8787") == "ws://[::1]:8787/bridge/connect"
    assert base_url("ws://[::1]:8787/bridge/connect") == "http://[::1]:8787"
