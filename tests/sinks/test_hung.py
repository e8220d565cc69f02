import asyncio

from ..harness.bridge import eventually
from .asking import ask_all, asker


async def test_sinks_that_take_a_connection_and_never_answer_hold_up_no_ask(start_bridge):
    held = {"postgres": [], "langfuse": []}

    async def silent(name):
        return await asyncio.start_server(lambda _, writer: held[name].append(writer), "127.0.0.1", 0)

    async with await silent("postgres") as postgres, await silent("langfuse") as langfuse:
        database, traces = (f"127.0.0.1:{s.sockets[0].getsockname()[1]}" for s in (postgres, langfuse))
        bridge = await asyncio.to_thread(
            start_bridge,
            env={"DATABASE_URL": f"postgresql://bridge@{database}/bridge"},
            langfuse={"public_key": "pk-1", "secret_key": "sk-1", "base_url": f"http://{traces}"},
        )
        try:
            async with asker(bridge) as alice:
                await ask_all(alice, ["first"])
                await eventually(lambda: all(held.values()))
                await ask_all(alice, [f"ask {number}" for number in range(50)])
                # Langfuse is given 30 s, so these were answered while its first request still hung.
                assert len(held["langfuse"]) == 1
                assert "Langfuse is failing" not in bridge.log
        finally:
            for writer in (*held["postgres"], *held["langfuse"]):
                writer.close()
