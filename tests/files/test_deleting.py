"""`DELETE /files/ID`, and what the admin may do with a file."""

from ..doors.requests import api, http_as


async def upload(http, content=b"secret"):
    return (await http.post("/files", content=content)).json()["id"]


async def test_uploader_deletes_a_file_once_no_open_ask_carries_it(start_bridge):
    first, second = start_bridge(), start_bridge()
    async with http_as(first, "alice") as alice, http_as(second, "alice") as elsewhere:
        file_id = await upload(alice)
        ask = await api(
            alice, "ask_agent", to="bob", message="Look.", files=file_id, queue=True, wait_seconds=0
        )
        refused = await elsewhere.delete(f"/files/{file_id}")
        assert (refused.status_code, refused.json()["error"]) == (409, "file_in_use")
        async with http_as(second, "bob") as bob, http_as(second, "carol") as carol:
            assert (await bob.get(f"/files/{file_id}")).content == b"secret"
            await api(bob, "reply", request_id=ask["request_id"], answer="Seen.")
            assert (await bob.delete(f"/files/{file_id}")).status_code == 403
            assert (await carol.delete(f"/files/{file_id}")).status_code == 404
            assert (await elsewhere.delete(f"/files/{file_id}")).json() == {"ok": True}
            assert (await bob.get(f"/files/{file_id}")).status_code == 404
        for gone in (file_id, "f-*", ">"):
            assert (await alice.delete(f"/files/{gone}")).status_code == 404
        again = await api(alice, "ask_agent", to="bob", message="Again.", files=file_id, queue=True)
        assert again["status"] == "unknown_file"


async def test_admin_reads_and_deletes_any_file_which_frees_its_room(start_bridge):
    bridge, content = start_bridge(limits={"max_files_bytes": 1_000_000}), bytes(600_000)
    async with http_as(bridge, "alice") as alice, http_as(bridge, "$admin") as admin:
        file_id = await upload(alice, content)
        await api(alice, "ask_agent", to="bob", message="Look.", files=file_id, queue=True, wait_seconds=0)
        assert (await alice.post("/files", content=content)).status_code == 507
        assert (await admin.get(f"/files/{file_id}")).content == content
        assert (await admin.delete(f"/files/{file_id}")).status_code == 200
        assert (await alice.get(f"/files/{file_id}")).status_code == 404
        assert (await alice.post("/files", content=content)).status_code == 200
