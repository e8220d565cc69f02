"""Agents as format 1 stored them open whole. The files in v1-agents/ never change, as those in v1/."""

from bridge.protocol.invitations import Invitation

from ..agents.team import Door
from ..harness.bridge import BridgeProcess, agent, token
from ..harness.nats import NatsServer
from .test_format_1 import CENTURY_MS, load

OLD, NEW, GONE, LATER, JOINED = (letter * 48 for letter in "abcde")
USED, OPEN, REPLACED = (Invitation("", digit * 32) for digit in "123")


async def test_tokens_invitations_removals_and_notes_open_whole(tmp_path):
    settings = {"agents": [agent("alice"), agent("bob")], "acl": [], "queue_ttl_ms": CENTURY_MS}
    with NatsServer(tmp_path / "nats") as server:
        await load(server.url, "v1-agents")
        with BridgeProcess(tmp_path / "bridge", server.url, **settings) as bridge:
            async with Door(bridge) as door:
                listed = await door.listed()
                assert list(listed) == ["alice", "bob", "Équipe RH", "again", "joined", "invited"]
                assert (listed["Équipe RH"]["description"], listed["Équipe RH"]["mailbox"]) == (
                    "Congés",
                    True,
                )
                assert (listed["joined"]["description"], listed["invited"]["last_seen"]) == ("Helps.", None)
                assert listed["joined"]["left_reason"] == "the connection closed"

                accepted = [await door.accepts(secret) for secret in (OLD, NEW, GONE, LATER, JOINED)]
                assert accepted == [True, True, False, True, True]
                assert [len(await door.listed(secret)) for secret in (NEW, LATER)] == [6, 1]  # one is trusted
                results = [(await door.redeem(invitation))[1] for invitation in (USED, OPEN, REPLACED)]
                assert [one.get("error") for one in results] == [
                    "invitation_used",
                    None,
                    "invitation_expired",
                ]
                assert (await door.redeem(USED, JOINED))[0] == 200

                (exchange,) = (await door.admin("history"))["exchanges"]
                assert (exchange["from"], exchange["to"], exchange["status"]) == ("again", "bob", "cancelled")
                for secret in (LATER, token("bob")):  # bob had left the file
                    assert (await door.call(secret, "history"))["exchanges"] == []
                assert (await door.admin("rotate_token", name="équipe rh"))["ok"]
    assert "Traceback" not in bridge.log and "cannot read" not in bridge.log, bridge.log
