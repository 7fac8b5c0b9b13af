"""The files pod, as a job's page uses it."""

import io
import os
import tarfile

from devpod_spawner.agent.storage.browsing import MOST_ENTRIES
from tests.agent.storage.test_files_server import files, idle_files, write  # noqa: F401

PAGE = b"<script>alert(1)</script>"


def test_outputs_are_listed_and_downloaded_but_never_served_as_pages(files):  # noqa: F811
    odd = os.fsdecode(b"caf\xe9 100%.txt")
    write(files.outputs, {"abc/step-9/report.html": PAGE, f"abc/{odd}": b"odd", "other/model": b"other"})
    write(files.outputs, {"abc.running/rank-0/workdir/ckpt.pt": b"so far"})
    write(files.outputs, {f"many/{number}": b"" for number in range(MOST_ENTRIES + 1)})
    (files.outputs / "abc/latest").symlink_to("step-9")
    (files.outputs / "abc/out").symlink_to("../other")
    os.mkfifo(files.outputs / "abc/pipe")
    with files.http("files") as http:

        def get(operation, path="", job="abc", **query):
            return http.get(f"outputs/{job}/{operation}", params={"path": path, **query})

        entries = get("folder").json()["entries"]
        assert {each["name"]: each["kind"] for each in entries} == {
            "caf\ufffd 100%.txt": "file",
            **dict.fromkeys(("latest", "step-9", "workdir"), "folder"),
            **dict.fromkeys(("out", "pipe"), "other"),
        }
        assert get("download", entries[0]["path"]).content == b"odd"
        assert get("download", "workdir/ckpt.pt", limit=2).content == b"so"
        with tarfile.open(fileobj=io.BytesIO(get("download").content)) as tar:
            assert {"abc/step-9/report.html", "abc/workdir/ckpt.pt"} < set(tar.getnames())
        many = get("folder", job="many").json()
        assert (len(many["entries"]), many["total"]) == (MOST_ENTRIES, MOST_ENTRIES + 1)
        assert [each["name"] for each in get("folder", job="many", match="999").json()["entries"]] == ["999"]
        for path, status in {
            "../other/model": 400,
            "/": 400,
            "%00": 400,
            "out/model": 404,
            "pipe": 404,
        }.items():
            assert get("download", path).status_code == status, path

        ticket, address = http.headers.pop("X-Devpod-Ticket"), "outputs/abc/download?path=latest/report.html"
        assert "X-Devpod-Ticket" in http.options(address).headers["Access-Control-Allow-Headers"]
        for refused in (http.get(f"{address}&ticket={ticket}"), http.post(address, data={"ticket": "no"})):
            assert (refused.status_code, refused.headers["Access-Control-Allow-Origin"]) == (401, "*")
        answer = http.post(address, data={"ticket": ticket})
    assert answer.content == PAGE
    assert answer.headers["Content-Disposition"] == "attachment; filename*=UTF-8''report.html"
    assert answer.headers["Content-Type"] == "application/octet-stream"
    assert answer.headers["Content-Security-Policy"].startswith("sandbox allow-downloads;")
