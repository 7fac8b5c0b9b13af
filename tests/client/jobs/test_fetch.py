"""`fetch` against the real files server, through a relay that can go silent as the hub's proxy does."""

import random
import tempfile
from pathlib import Path

import pytest

from devpod_spawner.client import Client, DevPodError, Unreachable
from devpod_spawner.client.jobs import outputs
from devpod_spawner.client.jobs.code_snapshot import freeze
from devpod_spawner.client.jobs.outputs import copy_folder
from tests.agent.local_pod import LocalPod, sign
from tests.agent.storage.tars import contents
from tests.client.relays import Relay, Tap
from tests.client.scripted import ctl, job

MODEL = random.Random(0).randbytes(8 * 2**20)
FILES = {"workdir/out/ckpt.pt": MODEL, "logs/attempt-1/rank-0.log": b"step 1\n", "é\n": b""}


class FailingRelay(Relay):
    """Passes on `allowance` bytes of each answer, and then nothing, with the connection left open."""

    allowance = float("inf")

    def pass_on(self, near):
        super().pass_on(FallsSilent(near, self.allowance))


class FallsSilent(Tap):
    def __init__(self, near, allowance):
        super().__init__(near)
        self.left = allowance

    def sendall(self, data):
        data = data[: min(len(data), self.left)]
        self.left -= len(data)
        self.near.sendall(data)

    def shutdown(self, how):
        if self.left:
            self.near.shutdown(how)


@pytest.fixture
def files(signed_in, monkeypatch):
    monkeypatch.setattr(outputs, "_PAUSE_SECONDS", 0)
    with tempfile.TemporaryDirectory() as folder:
        pod = LocalPod(Path(folder))
        pod.output = pod.home / "j1"
        for name, data in FILES.items():
            (pod.output / name).parent.mkdir(parents=True, exist_ok=True)
            (pod.output / name).write_bytes(data)
        (pod.output / "empty").mkdir()
        pod.serve("files", env={"DEVPOD_OUTPUTS": str(pod.home), "DEVPOD_SNAPSHOTS": str(pod.home)})
        with FailingRelay(pod.agent_port) as pod.relay:
            place = {"url": f"http://127.0.0.1:{pod.relay.port}/", "ticket": sign(pod.hub_key, use="files")}
            signed_in.routes |= {"GET jobs/j1": job(), "POST files": place}
            yield pod
        pod.stop()


def fetch(*folder, on_bytes=lambda count: None):
    """Returns the files, and how many bytes came."""
    counts = [0]
    path = Client().fetch("j1", *folder, on_bytes=lambda count: (counts.append(count), on_bytes(count)))
    assert not list(path.rglob("draft-*"))
    return {name: data for name, data in contents(path).items() if not name.startswith(".")}, counts[-1]


def interrupt(count):
    if count > 6 * 2**20:
        raise KeyboardInterrupt


def test_a_download_that_falls_silent_goes_on_from_where_it_was(files, monkeypatch):
    monkeypatch.setattr(outputs, "_TIMEOUT_SECONDS", 0.3)
    files.relay.allowance = 5 * 2**20
    fetched, count = fetch()
    assert fetched == FILES
    assert count < len(MODEL) + 2 * 2**20


def test_a_later_fetch_brings_only_what_is_missing_or_changed(files):
    with pytest.raises(KeyboardInterrupt):
        fetch(on_bytes=interrupt)
    assert not Path("j1/workdir/out/ckpt.pt").exists()
    fetched, count = fetch()
    assert (fetched, count < 4 * 2**20) == (FILES, True)

    (files.output / "logs/attempt-1/rank-0.log").write_bytes(b"step 2\n")
    Path("j1/é\n").write_bytes(b"edited here")
    fetched, count = fetch()
    assert (fetched, count < 2**20) == (FILES | {"logs/attempt-1/rank-0.log": b"step 2\n"}, True)


def test_a_file_that_changed_since_the_cut_starts_again(files):
    with pytest.raises(KeyboardInterrupt):
        fetch(on_bytes=interrupt)
    (files.output / "workdir/out/ckpt.pt").write_bytes(MODEL[::-1])
    assert fetch()[0]["workdir/out/ckpt.pt"] == MODEL[::-1]


def test_it_gives_up_when_tries_bring_nothing(files, monkeypatch):
    monkeypatch.setattr(outputs, "_TIMEOUT_SECONDS", 0.02)
    files.relay.allowance = 1000
    with pytest.raises(Unreachable, match="next fetch goes on"):
        fetch()


@pytest.mark.parametrize("folder", [None, ".", "results/first"])
def test_fetched_outputs_do_not_change_the_snapshot(files, tmp_path, monkeypatch, folder):
    (code := tmp_path / "code").mkdir()
    (code / "train.py").touch()
    monkeypatch.chdir(code)
    with freeze(code) as before:
        fetch(folder)
    with freeze(code) as after:
        assert after.digest == before.digest
        assert after.files.notes([])[0].startswith("Not sent (fetched outputs): ")

    (code / (folder or "j1") / "logs/plot.py").touch()
    with freeze(code) as with_own_file:
        assert with_own_file.file_count == 2


def test_the_code_folders_of_ranks_that_run_or_were_lost_are_fetched_too(files):
    running = files.home / "j1.running"
    for rank in "01":
        (running / f"rank-{rank}/workdir").mkdir(parents=True)
        (running / f"rank-{rank}/workdir/ckpt").write_text(rank)
    expected = FILES | {"workdir/ckpt": b"0", "rank-1/workdir/ckpt": b"1"}
    assert fetch()[0] == expected
    copy_folder(files.output, Path("in-a-pod"))
    assert contents(Path("in-a-pod")).items() >= expected.items()


def test_only_names_inside_the_folder_are_sent(files):
    (files.output / "link").symlink_to(files.secret)
    with files.http("files") as http:
        for body in ([["../../etc/ssh/host_key", "", 0]], [[str(files.secret), "", 0]], [["a"]], 1):
            assert http.post("outputs/j1/files", json=body).status_code == 400
        assert b"the host key" not in http.post("outputs/j1/files", json=[["link/host_key", "", 0]]).content


@pytest.mark.parametrize(
    "paths", [["workdir/out"], ["./workdir/"], ["*.pt"], ["w*/out", "workdir/out/ckpt.pt"]]
)
def test_only_the_chosen_paths_come_from_afar_and_in_a_pod(files, tmp_path, paths):
    copy_folder(files.output, tmp_path / "near", paths)
    for folder in (tmp_path / "near", Client().fetch("j1", tmp_path / "far", paths=paths)):
        found = (each.relative_to(folder).as_posix() for each in folder.rglob("*") if each.is_file())
        assert [name for name in found if not name.startswith(".")] == ["workdir/out/ckpt.pt"]
    with pytest.raises(DevPodError, match=r"No output matches work\. .*logs, workdir"):
        Client().fetch("j1", paths="work")


def test_outputs_are_removed_once_no_job_needs_them_and_no_link_is_followed(files, signed_in):
    (kept := files.home / "kept").mkdir()
    (kept / "file").write_text("x")
    (files.output / "link").symlink_to(kept)
    (files.output / "workdir/out").chmod(0o555)
    (files.home / "j1.running/rank-0").mkdir(parents=True)
    signed_in.routes["GET jobs/j1"] = job(state="failed", output_dir="/outputs/j1")
    signed_in.routes["GET jobs/j1/removable-outputs"] = (
        409,
        {"message": "j2 is running", "reason": "conflict"},
    )
    with pytest.raises(DevPodError, match="j2 is running"):
        Client().remove_outputs("j1")
    for one, other in (("j1", "j2"), ("j2", "j1")):
        answer = {"folders": {"j1": "/outputs/j1"}, "shared_with": [other]}
        signed_in.routes[f"GET jobs/{one}/removable-outputs"] = answer
    signed_in.routes["GET jobs/j2"] = job(id="j2", state="succeeded")
    assert "devpodctl clean j1 j2" in ctl("clean", "j1", "--yes", code=1).stderr
    assert "--yes" in ctl("clean", "j1", "j2", code=2).stderr
    assert files.output.exists()
    assert Client().remove_outputs("j1", "j2") == ["/outputs/j1"]
    assert not list(files.home.glob("j1*"))
    assert (kept / "file").exists()
