"""`tour.py URL ALICE_TOKEN BOB_TOKEN` uses each method of the released client, and checks its result."""

import asyncio
import secrets
import sys

from bridge import AskFailed, BridgeError, Client, Pool, connect

URL, ALICE, BOB = sys.argv[1:]
FILE = secrets.token_bytes(300_000)  # more than one chunk


def answering(bob, stopped):
    async def answer(ask):
        match ask.message:
            case "fail":
                raise AskFailed("Not today.")
            case "question":
                return f"Deployed to {(await bob.ask(ask.sender, 'Which region?')).answer}."
            case "reverse":
                reversed_ = await bob.upload((await bob.download(ask.files[0]))[::-1], "reversed.bin")
                assert (await bob.reply(ask.request_id, "Here.", files=[reversed_.id])).ok
            case "hang":
                ask.progress("Thinking")
                try:
                    await asyncio.Event().wait()
                finally:
                    stopped.set()
        return f"{ask.sender} said {ask.message} ({ask.attempt})"

    return answer


async def asks(alice, stopped):
    key = secrets.token_hex(8)
    first = await alice.ask("bob", "déjà 🙂", idempotency_key=key)
    assert (first.ok, first.status, first.answer) == (True, "ok", "alice said déjà 🙂 (1)"), first
    assert (await alice.ask("bob", "déjà 🙂", idempotency_key=key)).request_id == first.request_id
    assert (await alice.ask("bob", "other", idempotency_key=key)).status == "idempotency_conflict"
    assert (await alice.ask("nobody", "Hello?")).status == "unknown_agent"
    conversation = {"conversation_id": first.conversation_id}

    failed = await alice.ask("bob", "fail", **conversation)
    assert (failed.status, failed.reason) == ("failed", "Not today."), failed

    asked = await alice.ask("bob", "question")
    assert asked.question.message == "Which region?", asked
    assert (await alice.reply(asked.question.request_id, "eu")).ok
    assert (await alice.wait_for_answer(asked.request_id)).answer == "Deployed to eu."

    hanging = (await alice.ask("bob", "hang", wait_seconds=0, **conversation)).request_id
    while (pending := await alice.wait_for_answer(hanging, wait_seconds=0.1)).note != "Thinking":
        assert pending.status == "pending", pending
    (listed,) = await alice.list_asks(open_only=True, request_id=hanging)
    assert (listed.sender, listed.to, listed.message) == ("alice", "bob", "hang"), listed
    assert (await alice.cancel_ask(hanging)).status == "cancelled"
    await stopped.wait()

    results = (await alice.ask_agents(["bob", "dave"], "all")).results
    assert {name: one.status for name, one in results.items()} == {"bob": "ok", "dave": "agent_offline"}

    statuses = ["ok", "failed", "cancelled"]
    assert [one.status for one in (await alice.history(**conversation)).exchanges] == statuses
    assert [one.status async for one in alice.replay(newest_first=True, **conversation)] == statuses[::-1]


async def files(alice):
    sent = await alice.upload(FILE, "random.bin")
    (received,) = (await alice.ask("bob", "reverse", files=[sent.id])).files
    assert (received.name, await alice.download(received)) == ("reversed.bin", FILE[::-1])


async def calls_messages_and_events(alice, bob):
    bob.on_call("add", lambda a, b: a + b)
    assert await alice.call("bob", "add", {"a": 1, "b": 2}) == 3
    (error,) = await asyncio.gather(alice.call("bob", "subtract"), return_exceptions=True)
    assert isinstance(error, BridgeError) and error.code == "METHOD_NOT_FOUND", error

    heard = asyncio.Queue()
    bob.on_message(heard.put_nowait)
    await alice.send("bob", {"n": 1})
    message = await heard.get()
    assert (message.sender.partition("@")[0], message.payload) == ("alice", {"n": 1}), message
    await bob.subscribe("deploy.*", heard.put_nowait)
    await alice.publish("deploy.finished", {"version": "1.2"})
    event = await heard.get()
    assert (event.topic, event.data) == ("deploy.finished", {"version": "1.2"}), event
    await bob.unsubscribe("deploy.*")


async def main():
    bob, stopped = Client(URL, token=BOB, name="bob", instance="tour", capacity=2), asyncio.Event()
    bob.on_ask(answering(bob, stopped))
    async with asyncio.timeout(45), connect(URL, token=ALICE, name="alice", capacity=0) as alice:
        await bob.connected()
        while ["tour"] not in [agent.instances for agent in await alice.list_agents()]:
            await asyncio.sleep(0.05)
        await asks(alice, stopped)
        await files(alice)
        await calls_messages_and_events(alice, bob)
        async with Pool(URL, token=ALICE, name="alice", size=1) as pool, pool.acquire() as pooled:
            print((await pooled.perform("ask_agent", {"to": "bob", "message": "goodbye"}))["answer"])
        await bob.close()


asyncio.run(main())
