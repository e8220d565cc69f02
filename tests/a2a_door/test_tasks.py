"""The life of a task, through the official client on both bindings."""

import asyncio

import pytest
from a2a import types
from a2a.utils import errors
from google.protobuf.json_format import MessageToDict

from ..harness.bridge import eventually
from .peers import BINDINGS, answer, bot, events, official, sent, state, text

pytestmark = pytest.mark.parametrize("binding", BINDINGS)


@pytest.fixture
async def client(shared_bridge, binding):
    async with official(shared_bridge, binding, streaming=False) as client:
        yield client


@pytest.fixture
async def streaming(shared_bridge, binding):
    async with official(shared_bridge, binding) as client:
        yield client


async def get(client, task, **more):
    return MessageToDict(await client.get_task(types.GetTaskRequest(id=task["id"], **more)))


async def next_of(kind, stream):
    async with asyncio.timeout(20):
        async for event in stream:
            if kind in event:
                return event[kind]


async def subscription(client, task):
    async for event in client.subscribe(types.SubscribeToTaskRequest(id=task["id"])):
        yield MessageToDict(event)


async def test_text_data_and_a_file_go_to_the_bot_and_come_back(client, bob):
    file = {"raw": "AP8=", "filename": "a.bin", "mediaType": "application/x-odd"}
    task = await sent(client, "Hello", {"data": {"pr": 7}}, file, messageId="m-1", metadata={"trace": 5})

    (ask,) = bob.asks
    assert (ask.request_id, ask.conversation_id, ask.sender) == (task["id"], task["contextId"], "alice")
    assert repr((ask.data, ask.metadata)) == repr(
        ({"pr": 7}, {"a2a": {"message_id": "m-1", "metadata": {"trace": 5}}})
    )
    assert await bob.client.download(ask.files[0]) == b"\x00\xff"
    data = {"data": {"pr": 7}, "mediaType": "application/json"}
    assert task["artifacts"][0]["parts"] == [{"text": "Echo: Hello"}, data, file]

    again = await get(client, task)
    assert (state(again), again["artifacts"]) == ("completed", task["artifacts"])
    (asked,) = again["history"]
    assert (asked["messageId"], asked["metadata"], text(asked)) == ("m-1", {"trace": 5}, "Hello")
    assert "history" not in await get(client, task, history_length=0)


async def test_a_stream_has_the_note_the_text_so_far_and_then_the_whole_answer(streaming, bob):
    stream, seen = events(streaming, "hold"), []

    async def until(wanted):
        while wanted not in str(seen):
            seen.append(await asyncio.wait_for(anext(stream), 20))

    await until("First, ")
    await until("Holding")
    bob.asks[0].write("second")
    await until("second")
    bob.asks[0].write("Again", replace=True)
    await until("Again")
    bob.go_on.set()
    seen += [event async for event in stream]

    assert state(seen[0]["task"]) in ("submitted", "working")
    assert state(seen[-1]["statusUpdate"]) == "completed"
    pieces = [event["artifactUpdate"] for event in seen if "artifactUpdate" in event]
    assert [(text(one["artifact"]), one.get("append"), one.get("lastChunk")) for one in pieces] == [
        ("First, ", None, None),
        ("second", True, None),
        ("Again", None, None),
        ("Held.", None, True),
    ]


@pytest.mark.parametrize("named", [("taskId", "contextId"), ("taskId",), ("contextId",)])
async def test_a_question_is_input_required_and_the_next_message_is_its_reply(client, bob, named):
    task = await sent(client, "question")
    assert (state(task), text(task["status"]["message"])) == ("input_required", "Which region?")
    assert "artifacts" not in task and "artifacts" not in await get(client, task)

    ids = {"taskId": task["id"], "contextId": task["contextId"]}
    done = await sent(client, "eu-west", messageId="m-2", **{key: ids[key] for key in named})
    assert (done["id"], answer(done), len(bob.asks)) == (task["id"], "Deployed to eu-west.", 1)
    history = (await get(client, task))["history"]
    assert [(one["role"], text(one)) for one in history] == [
        ("ROLE_USER", "question"),
        ("ROLE_AGENT", "Which region?"),
        ("ROLE_USER", "eu-west"),
    ]
    assert history[-1]["messageId"] == "m-2"
    assert (await get(client, task, history_length=2))["history"] == history[1:]


async def test_a_stream_ends_at_a_question_and_a_subscriber_follows_on_from_it(streaming, bob):
    first, *_, last = [event async for event in events(streaming, "question")]
    assert state(last["statusUpdate"]) == "input_required"
    following = subscription(streaming, first["task"])
    assert state(await next_of("task", following)) == "input_required"

    replied = [event async for event in events(streaming, "eu-west", taskId=first["task"]["id"])]
    for *_, whole, end in (replied, [event async for event in following]):
        assert text(whole["artifactUpdate"]["artifact"]) == "Deployed to eu-west."
        assert state(end["statusUpdate"]) == "completed"
    with pytest.raises(errors.UnsupportedOperationError, match="has ended"):
        await anext(subscription(streaming, first["task"]))


async def test_a_cancel_stops_the_bot_and_ends_the_stream(client, streaming, bob):
    stream = events(streaming, "hold")
    task = await next_of("task", stream)
    await next_of("artifactUpdate", stream)
    with pytest.raises(errors.UnsupportedOperationError, match="not waiting for input"):
        await sent(client, "And more", taskId=task["id"])

    for _ in range(2):
        assert (
            state(MessageToDict(await client.cancel_task(types.CancelTaskRequest(id=task["id"]))))
            == "canceled"
        )
    assert state([event async for event in stream][-1]["statusUpdate"]) == "canceled"
    await eventually(lambda: not bob.asks[0].open)


async def test_a_task_that_failed_says_why_and_cannot_be_cancelled_or_continued(client, bob):
    task = await sent(client, "fail")
    assert (state(task), task["metadata"]["status"]) == ("failed", "failed")
    assert text(task["status"]["message"]) == "The disk is full."
    with pytest.raises(errors.TaskNotCancelableError, match="ended as failed"):
        await client.cancel_task(types.CancelTaskRequest(id=task["id"]))
    with pytest.raises(errors.UnsupportedOperationError, match="has ended"):
        await sent(client, "Try again", taskId=task["id"])


@pytest.mark.lengthy
async def test_a_task_for_an_offline_bot_outlives_a_killed_bridge_and_is_its_askers_alone(
    start_bridge, binding
):
    first, second = start_bridge(), start_bridge()
    async with official(first, binding, streaming=False, polling=True) as client:
        task = await sent(client, "Hello", contextId="made-up")
    assert state(task) == "submitted"
    first.kill()

    async with official(second, binding) as client:
        following = subscription(client, task)
        assert state(await next_of("task", following)) == "submitted"
        async with bot(second):
            assert state([event async for event in following][-1]["statusUpdate"]) == "completed"
        collected = await get(client, task)
        assert (answer(collected), collected["contextId"]) == ("Echo: Hello", "made-up")

    for name, to in [("carol", "bob"), ("bob", "bob"), ("bob", "alice"), ("alice", "carol")]:
        async with official(second, binding, name, to) as other:
            for attempt in (
                get(other, task),
                other.cancel_task(types.CancelTaskRequest(id=task["id"])),
                anext(subscription(other, task)),
                anext(events(other, "Mine", taskId=task["id"])),
            ):
                with pytest.raises(errors.TaskNotFoundError):
                    await attempt
            for request in (types.ListTasksRequest(), types.ListTasksRequest(context_id="made-up")):
                assert (await other.list_tasks(request)).total_size == 0


async def test_tasks_are_listed_by_last_change_with_a_total_pages_and_filters(shared_bridge, bob, binding):
    name = dict(zip(BINDINGS, ("carol", "dave"), strict=True))[binding]
    async with official(shared_bridge, binding, name, streaming=False) as client:

        async def listed(**filters):
            return MessageToDict(await client.list_tasks(types.ListTasksRequest(**filters)))

        def ids(page):
            return [task["id"] for task in page.get("tasks", ())]

        oldest = await sent(client, "question")
        failed, echoed = [await sent(client, said, contextId="pair") for said in ("fail", "Hi")]
        assert ids(await listed(status="TASK_STATE_INPUT_REQUIRED")) == [oldest["id"]]
        await sent(client, "eu-west", taskId=oldest["id"])

        first = await listed(page_size=2)
        second = await listed(page_size=2, page_token=first["nextPageToken"])
        assert (ids(first), ids(second)) == ([oldest["id"], echoed["id"]], [failed["id"]])
        assert (first["totalSize"], second["totalSize"], second.get("nextPageToken")) == (3, 3, None)
        assert not {"artifacts", "history"} & first["tasks"][0].keys()
        assert ids(await listed(context_id="pair")) == [echoed["id"], failed["id"]]
        assert ids(await listed(status="TASK_STATE_FAILED")) == [failed["id"]]
        since = (await client.get_task(types.GetTaskRequest(id=echoed["id"]))).status.timestamp
        assert ids(await listed(status_timestamp_after=since)) == ids(first)
        whole = (await listed(include_artifacts=True, history_length=1))["tasks"][1]
        assert (answer(whole), text(whole["history"][0])) == ("Echo: Hi", "Hi")


async def test_push_notifications_are_refused_as_the_card_says(shared_bridge, client, bob, binding):
    card = await client.get_extended_agent_card(types.GetExtendedAgentCardRequest())
    assert card.capabilities.streaming and not card.capabilities.push_notifications
    assert {interface.protocol_binding for interface in card.supported_interfaces} == set(BINDINGS)
    push = types.TaskPushNotificationConfig(task_id="r-1", url=f"{shared_bridge.url}/health")
    with pytest.raises(errors.PushNotificationNotSupportedError):
        await client.create_task_push_notification_config(push)
    async with official(shared_bridge, binding, push_notification_config=push) as pushing:
        with pytest.raises(errors.PushNotificationNotSupportedError):
            await anext(events(pushing, "Hello"))
    assert bob.asks == []
