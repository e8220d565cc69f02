"""A message that is sent again makes no second task, and answers no question that its sender has not seen."""

import asyncio
import json

import pytest

from ..harness.bridge import eventually
from .peers import Rpc, answer, bot, http, message, state, text


async def held(rpc, bob, **fields):
    task = await rpc.send("hold", wait=False, **fields)
    await eventually(lambda: bob.asks)
    return task


async def put_question(bob, task, question):
    return await bob.client.ask("alice", question, parent_id=task["id"], wait_seconds=0)


async def test_a_retry_of_a_tasks_message_is_not_taken_as_the_reply_to_its_question(rpc, bob):
    for _ in range(2):  # the first message of a context, and a later one
        task = await rpc.send("question", messageId="m-1", contextId="asked twice")
        again = await rpc.send("question", messageId="m-1", contextId="asked twice")
        assert (again["id"], state(again)) == (task["id"], "input_required")
        done = await rpc.send("eu-west", messageId="m-1", contextId="asked twice")
        assert answer(done) == "Deployed to eu-west."


@pytest.mark.parametrize("named", ["taskId", "contextId"])
async def test_a_retry_of_a_reply_gets_its_task_and_does_not_answer_the_next_question(rpc, bob, named):
    task = await held(rpc, bob, contextId=f"replied by {named}")
    reply = {named: task["id" if named == "taskId" else named], "messageId": "m-2"}

    await put_question(bob, task, "Delete staging?")
    for _ in range(2):
        got = await rpc.send("Yes", {"raw": "AP8="}, wait=False, **reply)
        assert (got.get("id"), got.get("contextId")) == (task["id"], task["contextId"]), got

    await put_question(bob, task, "Delete production?")
    got = await rpc.send("Yes", {"raw": "AP8="}, wait=False, **reply)
    assert (state(got), text(got["status"]["message"])) == ("input_required", "Delete production?")
    assert state(await rpc.send("No", wait=False, **reply)) == "working"
    bob.go_on.set()
    await eventually(lambda: not bob.asks[0].open)
    assert len(bob.asks) == 1


@pytest.mark.lengthy
async def test_a_reply_whose_bridge_was_killed_gets_the_answer_from_another(start_bridge):
    first, second = start_bridge(), start_bridge()
    async with bot(second) as bob, http(first) as one, http(second) as other:
        task = await Rpc(one).send("question")
        await Rpc(one).send("eu-west", wait=False, messageId="m-2", taskId=task["id"])
        first.kill()
        await eventually(lambda: not bob.asks[0].open)
        again = await Rpc(other).send("eu-west", messageId="m-2", taskId=task["id"])
        assert "error" not in again and answer(again) == "Deployed to eu-west."


async def drop(web, sent, has_arrived):
    """Hang up on a call once it has arrived, and return when the bridge has closed its end too."""
    body = json.dumps({"message": sent}).encode()
    headers = {**web.headers, "host": "localhost", "content-length": len(body)}
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    reader, writer = await asyncio.open_connection(web.base_url.host, web.base_url.port)
    writer.write(f"POST /a2a/bob/message:send HTTP/1.1\r\n{head}\r\n".encode() + body)
    await has_arrived()
    writer.write_eof()
    await asyncio.wait_for(reader.read(), 20)
    writer.close()
    await web.get("/health")  # which gives the dropped call time to end


@pytest.mark.parametrize("context", [{}, {"contextId": "dropped"}])
async def test_a_call_that_was_dropped_gets_its_answer_once_when_it_is_sent_again(web, rpc, bob, context):
    await drop(web, message("hold", messageId="m-1", **context), lambda: eventually(lambda: bob.asks))
    bob.go_on.set()
    await eventually(lambda: not bob.asks[0].open)
    assert (await rpc.send("hold", messageId="m-1", **context))["id"] == bob.asks[0].request_id
    assert (await rpc.send("hold", messageId="m-1", **context))["id"] == bob.asks[1].request_id


async def test_a_dropped_reply_with_only_a_context_starts_no_task_when_it_is_sent_again(web, rpc, bob):
    task = await held(rpc, bob)
    question = await put_question(bob, task, "Sure?")
    reply = {"messageId": "m-2", "contextId": task["contextId"]}
    await drop(web, message("Yes", **reply), lambda: bob.client.wait_for_answer(question.request_id))
    bob.go_on.set()
    await eventually(lambda: not bob.asks[0].open)
    again = await rpc.send("Yes", **reply)
    assert (again["id"], answer(again), len(bob.asks)) == (task["id"], "Held.", 1)
