"""The address, the card, and the rules that every door has."""

import asyncio
import json
import re
import signal
import subprocess
import sys
from urllib.parse import quote

import psutil
import pytest

from ..agents.team import Door
from ..harness.bots import original_bot
from ..harness.bridge import ADMIN_TOKEN, NAMES, BridgeProcess, agent, eventually, token
from .peers import Rpc, answer, bot, http, message, state, text

CARD = ".well-known/agent-card.json"
ODD_NAME = "Ops / café?"


@pytest.fixture(scope="module")
def shared_bridge(tmp_path_factory):
    agents = [agent(name, description=f"All about {name}.") for name in (*NAMES, ODD_NAME)]
    agents[2]["max_wait_ms"] = 200
    acl = [
        {"from": "alice", "to": "*", "actions": ["ask"]},
        {"from": "carol", "to": "dave", "actions": ["ask"]},
    ]
    with BridgeProcess(tmp_path_factory.mktemp("bridge"), agents=agents, acl=acl) as bridge:
        yield bridge
    assert "Traceback" not in bridge.log, bridge.log


async def test_a_stranger_gets_the_same_card_for_any_name_and_nothing_else(shared_bridge):
    async with http(shared_bridge, None) as stranger:
        card = await stranger.get(f"/a2a/bob/{CARD}")
        assert card.json()["url"] == f"{shared_bridge.url}/a2a/bob/" and "All about" not in card.text
        assert (await stranger.get("/a2a/bob/.well-known/agent.json")).text == card.text
        for name in ("nobody", "BOB"):
            assert (await stranger.get(f"/a2a/{name}/{CARD}")).text == card.text.replace("bob", name)
            for method, path in [
                ("POST", ""),
                ("GET", "tasks"),
                ("GET", "extendedAgentCard"),
                ("POST", CARD),
            ]:
                refused = await stranger.request(method, f"/a2a/{name}/{path}")
                assert (refused.status_code, refused.headers["www-authenticate"]) == (401, "Bearer")


async def test_with_a_token_the_card_says_what_the_agent_does(web, rpc):
    card = (await web.get(f"/a2a/bob/{CARD}")).json()
    assert card["description"] == (await rpc("GetExtendedAgentCard"))["description"] == "All about bob."
    missing = await web.get(f"/a2a/nobody/{CARD}")
    assert missing.status_code == 404 and "No agent named 'nobody'" in missing.text


@pytest.mark.parametrize(("name", "caching"), [(None, "max-age=60"), ("alice", "private, max-age=60")])
async def test_a_card_may_be_kept_and_is_not_sent_again_unchanged(shared_bridge, name, caching):
    async with http(shared_bridge, name) as web:
        tag = (await web.get(f"/a2a/bob/{CARD}")).headers["etag"]
        for held, status in [(tag, 304), (f'"old", W/{tag}', 304), ("*", 304), ('"old"', 200)]:
            card = await web.get(f"/a2a/bob/{CARD}", headers={"If-None-Match": held})
            assert (card.status_code, bool(card.content)) == (status, status == 200)
            kept = [card.headers[header] for header in ("etag", "cache-control", "vary")]
            assert kept == [tag, caching, "Authorization"]
    async with http(shared_bridge, None if name else "alice") as other:
        assert (await other.get(f"/a2a/bob/{CARD}", headers={"If-None-Match": tag})).status_code == 200


async def test_a_wrong_token_the_admins_and_a_foreign_origin_are_refused(web):
    for path in ("tasks", CARD):
        for headers, status, cause in [
            ({"Authorization": "Bearer wrong"}, 401, "unauthorized"),
            ({"Authorization": f"Bearer {ADMIN_TOKEN}"}, 403, "an agent's token"),
            ({"Origin": "https://elsewhere.test"}, 403, "allowed_origins"),
        ]:
            refused = await web.get(f"/a2a/bob/{path}", headers=headers)
            assert refused.status_code == status and cause in refused.text


@pytest.mark.parametrize(
    ("to", "status", "word"), [("bob", 403, "forbidden"), ("nobody", 404, "unknown_agent")]
)
async def test_a_refusal_is_an_error_and_no_task(shared_bridge, to, status, word):
    async with http(shared_bridge, "carol") as carol:
        assert (await Rpc(carol, to).send("Hi"))["error"]["data"][0]["metadata"] == {"status": word}
        for method in ("send", "stream"):
            refused = await carol.post(f"/a2a/{to}/message:{method}", json={"message": message("Hi")})
            assert (refused.status_code, refused.headers["content-type"]) == (status, "application/json")
        assert (await Rpc(carol, to)("ListTasks"))["totalSize"] == 0


async def test_any_spelling_of_the_address_is_served_with_no_redirect(shared_bridge, web, bob):
    rpc = Rpc(web)
    for rpc.path in ("/a2a/bob", "/a2a/BOB/", "/a2a/bob@only/"):
        task = await rpc.send("Hi")
        assert answer((await web.get(f"/a2a/bob//tasks/{task['id']}/")).json()) == "Echo: Hi"
    rpc.path = (await web.get(f"/a2a/{quote(ODD_NAME, safe='')}/{CARD}")).json()["url"]
    async with bot(shared_bridge, ODD_NAME):
        assert answer(await rpc.send("Hi")) == "Echo: Hi"
    lost = await web.get("/a2a/bob/")
    assert lost.status_code == 404 and CARD in lost.text


async def test_no_version_header_means_the_old_version(web, rpc, bob):
    del web.headers["A2A-Version"]
    old = {"messageId": "m", "role": "user", "parts": [{"kind": "text", "text": "Hi"}]}
    assert (await rpc("message/send", message=old))["status"]["state"] == "completed"
    assert "Expected version '1.0'" in (await rpc.send("Hi"))["error"]["message"]


async def test_the_version_may_be_in_the_query_and_the_header_wins(web, rpc, bob):
    rpc.path = "/a2a/bob/?A2A-Version=9.0"
    assert answer(await rpc.send("Hi")) == "Echo: Hi"
    del web.headers["A2A-Version"]
    assert "'9.0' is not supported" in (await rpc.send("Hi"))["error"]["message"]
    rpc.path = "/a2a/bob/?A2A-Version=1.0"
    assert answer(await rpc.send("Hi")) == "Echo: Hi"
    web.params = {"A2A-Version": "1.0"}
    task = (await web.post("/a2a/bob/message:send", json={"message": message("Hi")})).json()["task"]
    assert answer((await web.get(f"/a2a/bob/tasks/{task['id']}")).json()) == "Echo: Hi"
    assert task["id"] in [each["id"] for each in (await web.get("/a2a/bob/tasks")).json()["tasks"]]


@pytest.mark.parametrize("path", ["/", "/v1/message:stream"])
async def test_in_the_old_version_a_question_is_the_final_event_of_its_stream(web, bob, path):
    del web.headers["A2A-Version"]
    if path == "/":
        old = {"messageId": "m", "role": "user", "parts": [{"kind": "text", "text": "question"}]}
        body = {"jsonrpc": "2.0", "id": 1, "method": "message/stream", "params": {"message": old}}
    else:
        body = {"message": {"messageId": "m", "role": "ROLE_USER", "content": [{"text": "question"}]}}
    lines = (await web.post(f"/a2a/bob{path}", json=body)).text.splitlines()
    found = [json.loads(line[5:]) for line in lines if line.startswith("data:")]
    *earlier, last = [event.get("result") or next(iter(event.values())) for event in found]
    await web.post("/api/cancel_ask", json={"request_id": last["taskId"]})
    assert "Which region?" in str(last) and last.get("final") is True
    assert not any(event.get("final") for event in earlier)


async def test_a_blocking_call_returns_the_task_as_it_stands_after_max_wait_ms(shared_bridge):
    async with http(shared_bridge, "carol") as carol:
        assert state(await Rpc(carol, "dave").send("Hi")) == "submitted"


@pytest.mark.slow
async def test_a_blocking_call_writes_line_breaks_so_that_no_proxy_cuts_it_off(web, bob):
    async with web.stream("POST", "/a2a/bob/message:send", json={"message": message("hold")}) as response:
        chunks = response.aiter_bytes()
        assert await anext(chunks) == b"\n"
        bob.go_on.set()
        assert answer(json.loads(b"".join([chunk async for chunk in chunks]))["task"]) == "Held."


@pytest.mark.lengthy
async def test_waiting_calls_hold_no_message_and_leave_room_for_the_agents_other_calls(start_bridge):
    bridge = start_bridge(fresh=True)

    def resident_mb():
        return psutil.Process(bridge.pid).memory_info().rss / 1e6

    def made():
        return re.findall(r"Ask (\S+) 'alice' -> 'dave' accepted", bridge.log)

    async with http(bridge) as web:
        dave = Rpc(web, "dave")
        await dave("ListTasks")
        before = resident_mb()
        waiting = [asyncio.create_task(dave.send(f"{n} " + "x" * 500_000)) for n in range(150)]
        await eventually(lambda: len(made()) == 150, 90)
        assert resident_mb() - before < 70  # the messages alone are 75 MB
        for task_id in made():
            await web.post("/api/cancel_ask", json={"request_id": task_id})
        assert {state(task) for task in await asyncio.gather(*waiting)} == {"canceled"}


async def test_past_its_share_an_agent_is_told_when_to_retry_and_other_endings_are_failed(start_bridge):
    bridge = start_bridge(limits={"max_open_asks": 1}, ask_timeout_ms=1000)
    async with http(bridge) as web:
        task = await Rpc(web).send("One", wait=False)
        refused = await web.post("/a2a/bob/message:send", json={"message": message("Two")})
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
        assert "max_open_asks" in refused.json()["error"]["message"]

        following = web.stream("GET", f"/a2a/bob/tasks/{task['id']}:subscribe")
        async with following as stream, original_bot(bridge, "bob"):  # the bot says nothing
            assert b"TASK_STATE_FAILED" in await stream.aread()
        ended = await Rpc(web)("GetTask", id=task["id"])
        assert (state(ended), ended["metadata"]["status"]) == ("failed", "timeout")
        assert "Ask again" not in text(ended["status"]["message"])  # advice that is for models with our tools


async def test_a_stream_ends_with_its_token_and_a_stop_answers_every_wait(start_bridge):
    bridge, streamed = start_bridge(), []

    async def read_stream(web):
        async with web.stream(
            "POST", "/a2a/bob/message:stream", json={"message": message("hold")}
        ) as response:
            async for line in response.aiter_lines():
                streamed.append(line)

    async with http(bridge, "carol") as carol, http(bridge) as alice, bot(bridge) as bob:
        streaming = asyncio.create_task(read_stream(alice))
        revoked, blocking = (
            asyncio.create_task(web.post(f"/a2a/bob/message:{method}", json={"message": message("hold")}))
            for web, method in [(carol, "stream"), (alice, "send")]
        )
        await eventually(lambda: len(bob.asks) == 3)
        bridge.write_config(agents=[agent("alice"), agent("bob"), {"name": "carol", "token": token("other")}])
        bridge.signal(signal.SIGHUP)
        await eventually(lambda: "Reloaded" in bridge.log)
        for ask in bob.asks:
            ask.write("Later words")
        assert "Later words" not in (await revoked).text
        await eventually(lambda: "Later words" in "".join(streamed))

        await asyncio.to_thread(bridge.stop)
        assert state((await blocking).json()["task"]) == "working"
        await streaming
        assert "First, " in "".join(streamed)


async def test_cards_and_file_urls_begin_with_the_public_url(start_bridge):
    public = "https://bridge.example.test"
    bridge = start_bridge(public_url=public)
    async with http(bridge) as web, bridge.connect("bob", description="I deploy."):
        card = (await web.get(f"/a2a/bob/{CARD}", headers={"Origin": public})).json()
        assert {interface["url"] for interface in card["supportedInterfaces"]} == {f"{public}/a2a/bob/"}
        assert card["description"] == "I deploy."
        url = f"{public}/files/{(await web.post('/files?name=a.txt', content=b'a')).json()['id']}"
        task = await Rpc(web, "dave").send({"url": url}, wait=False)
        (asked,) = (await Rpc(web, "dave")("GetTask", id=task["id"]))["history"]
        assert asked["parts"] == [{"url": url, "filename": "a.txt", "mediaType": "text/plain"}]


async def test_a_later_agent_of_the_same_name_has_none_of_the_earlier_ones_tasks(start_bridge):
    bridge = start_bridge()
    async with Door(bridge) as operator, http(bridge) as web, bot(bridge) as bob:
        rpc, tasks = Rpc(web), []
        for _ in range(2):
            web.headers["Authorization"] = f"Bearer {await operator.add('temp')}"
            for earlier in tasks:
                for method in ("GetTask", "CancelTask"):
                    assert (await rpc(method, id=earlier["id"]))["error"]["code"] == -32001
            assert (await rpc("ListTasks"))["totalSize"] == 0
            for context_id in ("ours", "ours", *(task["metadata"]["conversation_id"] for task in tasks[:1])):
                tasks.append(await rpc.send("Hi", {"raw": "AP8="}, contextId=context_id))
                assert answer(tasks[-1]) == "Echo: Hi"
            await operator.admin("remove_agent", name="temp")
    conversations = [ask.conversation_id for ask in bob.asks]
    assert [conversations.count(one) for one in dict.fromkeys(conversations)] == [2, 2, 1]


@pytest.mark.parametrize("erased", ["id", "conversation_id"])
async def test_an_erased_task_is_unknown_and_its_context_goes_on(shared_bridge, rpc, bob, erased):
    context = {"contextId": f"erased by {erased}"}
    task = await rpc.send("Secret", messageId="m", **context)
    async with Door(shared_bridge) as operator:
        assert (await operator.admin("erase", id=(task | task["metadata"])[erased]))["count"] == 1

    for method in ("GetTask", "CancelTask", "SubscribeToTask"):
        assert (await rpc(method, id=task["id"]))["error"]["code"] == -32001
    assert (await rpc.send("More", taskId=task["id"]))["error"]["code"] == -32001
    assert task["id"] not in str(await rpc("ListTasks"))
    later = await rpc.send("Hi", messageId="m", **context)
    assert answer(later) == "Echo: Hi"
    assert [one["id"] for one in (await rpc("ListTasks", **context))["tasks"]] == [later["id"]]


def test_the_sdk_is_not_imported_until_it_is_needed():
    code = "import sys, bridge.server, bridge.edge.http.doors\n"
    code += "print(*{'a2a', 'google.protobuf'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


@pytest.mark.lengthy
async def test_without_the_extra_the_address_says_how_to_install_it(tmp_path, nats_server):
    bridge = BridgeProcess(tmp_path, nats_server.url)
    without = "import sys; sys.modules['a2a'] = None; from bridge.cli import main; main()"
    bridge.command = [sys.executable, "-c", without]
    with bridge:
        async with http(bridge) as web:
            response = await web.get(f"/a2a/bob/{CARD}")
    assert response.status_code == 501 and "again with the extra `a2a`" in response.text
