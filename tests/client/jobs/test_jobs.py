"""Submitting, logs and downloads, where the other side has to misbehave on demand."""

import base64
import hashlib
import io
import json
import random
import tarfile
from urllib.parse import parse_qs

import pytest

from devpod_spawner.client import Client, DevPodError, Unreachable
from devpod_spawner.client.cli.jobs.reports import outcome
from devpod_spawner.client.cli.secrets import set_secret
from devpod_spawner.client.jobs.code_snapshot import freeze
from devpod_spawner.client.jobs.fetch_record import FetchRecord
from devpod_spawner.client.jobs.logs import Merger
from devpod_spawner.client.jobs.outputs import unpack
from devpod_spawner.client.models import Job
from devpod_spawner.core.api import results
from devpod_spawner.core.api.requests import StreamLog, SubmitJob
from tests.client.scripted import NOON, TOKEN, chunked, ctl, in_turn, job, made, place, refusal


@pytest.fixture
def submitted(signed_in):
    """Runs `devpodctl run` and returns what it asked for, as the hub's own model reads it."""
    signed_in.routes["POST jobs"] = 201, job()

    def run(*arguments, **options):
        ctl("run", "--detach", *arguments, **options)
        return SubmitJob(**signed_in.requests[-1].body).model_dump(
            exclude_unset=True, exclude={"idempotency_key"}
        )

    return run


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/train.py").write_text("print(1)")
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


def test_flags_and_a_file_make_the_same_request(submitted):
    flags = f"""
        --gpu h100:8 --nodes 2 --launcher torchrun --nproc-per-node 4 --master-port 2000 --for 2h --grace 1m --name n
        --at 2030-01-12T09:00+01:00 --priority high --preemptible --profiling --disk d --no-requeue --min-time 1h
        --profile large --profile-option zone=a --after a --after-any b --best min:loss --setup make --notify end
        --image i --pod p --retries 1 --env A=1 --workdir /data --scratch 1Gi --cpu 1 --cpu-limit 2 --memory 1Gi
        --memory-limit 2Gi --node-selector rack=b --toleration spot --toleration a=b:NoSchedule --sweep lr=1e-3,010
        --image-pull-policy Never --max-parallel 2 --data a=s3://b/c --data-endpoint a=http://s3 --data b=claim:c
        --data c=https://x/?y=z --data-sha256 c={"0" * 64} -- train.py --lr={{{{ lr }}}}
    """
    by_flags = submitted(*flags.split())
    assert by_flags.keys() == SubmitJob.model_fields.keys() - {
        "batch_script",
        "dry_run",
        "python_env",
        "requeues",
        "snapshot",
        "trials",
        "idempotency_key",
    }
    assert by_flags["command"] == ["train.py", "--lr={{ lr }}"]
    assert by_flags["sweep"] == {"lr": ["1e-3", "010"]}
    assert by_flags["tolerations"] == [
        {"key": "spot", "operator": "Exists"},
        {"key": "a", "value": "b", "effect": "NoSchedule"},
    ]
    assert by_flags["data"][:2] == [
        {"name": "a", "url": "s3://b/c", "endpoint": "http://s3"},
        {"name": "b", "claim": "c"},
    ]
    assert submitted("-f", "-", input=json.dumps(by_flags)) == by_flags
    in_venv = submitted("--python-env=/workspace/v", "--workdir=/data", "--", "a")
    assert in_venv["python_env"] == {"folder": "/workspace/v"}


def test_flags_win_over_the_file(submitted):
    file = "{command: a, nodes: 2, retries: 3, snapshot: yes, env: {A: 1, B: 2}, trials: [{x: 1, y: 1}, {x: 2, y: 1}]}"
    flags = ["--retries", "0", "--env", "B=3", "--workdir", "/data", "--sweep", "x=5", "--", "b"]
    assert submitted("-f", "-", *flags, input=file) == {
        "command": ["b"],
        "nodes": 2,
        "retries": 0,
        "env": {"A": "1", "B": "3"},
        "workdir": "/data",
        "sweep": {"x": ["5"]},
        "trials": [{"y": "1"}],
    }


def test_the_hubs_refusal_points_into_the_file_unless_a_flag_is_at_fault(signed_in):
    signed_in.routes["POST jobs"] = (
        400,
        {"message": "No such type.", "reason": "no_such_gpu_type", "field": "gpu"},
    )
    file = "command: a\ngpu: h10"
    assert "stdin, line 2: gpu: No such type." in ctl("run", "-f", "-", input=file, code=1).stderr
    assert "line" not in ctl("run", "-f", "-", "--gpu", "x", input=file, code=1).stderr


def test_python_callers_may_use_numbers(signed_in):
    signed_in.routes["POST jobs"] = job()
    Client().run(["a", 1], cpu=0.5, env={"A": 1}, sweep={"seed": range(2)}, trials=[{"lr": 0.1}])
    request = SubmitJob(**signed_in.requests[0].body)
    assert (request.cpu, request.sweep, request.trials) == ("0.5", {"seed": ["0", "1"]}, [{"lr": "0.1"}])


def test_python_callers_may_use_text_and_cannot_pass_none_for_it(signed_in):
    signed_in.routes["POST jobs"] = job()
    Client().run("a --seed {{ seed }}", sweep={"seed": "0-2", "lr": 0.1})
    request = SubmitJob(**signed_in.requests[0].body)
    assert (request.command, request.sweep) == (
        ["a", "--seed", "{{ seed }}"],
        {"seed": [*"012"], "lr": ["0.1"]},
    )
    with pytest.raises(DevPodError, match=r"env\.TOKEN holds None"):
        Client().run(["a"], env={"TOKEN": None})
    with pytest.raises(DevPodError, match="env is not UTF-8"):
        Client().run(["a"], env={"TOKEN": "\udcff"})


@pytest.mark.parametrize(
    ("words", "command"),
    [
        (["python train.py --lr 3"], ["python", "train.py", "--lr", "3"]),
        (["/opt/my app/run"], ["/opt/my app/run"]),
        (["a", "--out={{", "output_dir", "}}"], ["a", "--out={{ output_dir }}"]),
    ],
)
def test_words_are_put_as_they_were_meant(submitted, words, command):
    assert submitted("--", *words)["command"] == command


@pytest.mark.parametrize(
    "command",
    [["./run.sh"], ["bash", "-x", "run.sh"], ["sh", "-c", "true && ./run.sh 1"], ["echo a\n. run.sh"]],
)
def test_a_script_with_windows_line_endings_is_refused_before_anything_is_sent(signed_in, project, command):
    (project / "run.sh").write_bytes(b"#!/bin/sh\r\necho run1\r\n")
    assert "run.sh has Windows line endings" in ctl("run", "--", *command, code=1).stderr
    assert signed_in.requests == []


def test_windows_line_endings_do_not_matter_to_python(signed_in, project):
    (project / "train.py").write_bytes(b"#!/usr/bin/env python\r\nprint(1)\r\n")
    signed_in.routes["POST jobs"] = {"manifests": [], "warnings": []}
    assert Client().run_manifests(["python", "./train.py"]) == []
    assert Client().run_manifests(["./train.py"], launcher="torchrun") == []


def test_a_secret_that_is_not_utf8_or_is_too_large_is_not_sent(signed_in, monkeypatch):
    for content, cause in ((b"s3cret\xff", "not UTF-8"), ("日".encode() * 50_000, "over 64 KiB")):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))
        with pytest.raises(DevPodError, match=cause) as refused:
            set_secret.main(["TOKEN"], standalone_mode=False)
        assert "s3cret" not in refused.value.message
    with pytest.raises(DevPodError, match="not UTF-8"):
        Client().set_secret("TOKEN", "s3cret\udcff")
    assert signed_in.requests == []


def test_a_submit_whose_answer_is_lost_is_repeated_with_the_same_key(signed_in):
    signed_in.routes["POST jobs"] = in_turn(b"", job())
    Client().run(["true"])
    Client().run(["true"])
    first, repeat, another = (request.body["idempotency_key"] for request in signed_in.requests)
    assert first == repeat != another


def test_a_home_folder_is_not_uploaded_by_accident(signed_in):
    signed_in.routes["POST jobs"] = job()
    assert "home folder is not uploaded" in ctl("run", "--detach", "--", "true").stderr
    assert "snapshot" not in signed_in.requests[0].body


def test_notices_are_told_once_and_before_the_job_queues(signed_in, capsys):
    said_before = []

    def answer(request):
        said_before.append(capsys.readouterr().err)
        if request.query == "notices=first":
            return {"manifests": [], "warnings": ["~ stays text."]}
        return job(notices=["~ stays text.", "Your disk is new."])

    signed_in.routes["POST jobs"] = answer
    Client().run(["ls", "~/x"], snapshot=False)
    assert said_before == ["", "Note: ~ stays text.\n"]
    assert capsys.readouterr().err == "Note: Your disk is new.\n"


def test_an_old_files_pod_gets_one_archive_once_and_again_if_cut_but_never_for_a_dry_run(signed_in, project):
    signed_in.routes["POST jobs"] = lambda request: job() | {"manifests": [], "warnings": []}
    Client().run_manifests(["true"])
    assert len(signed_in.requests) == 1
    with freeze(project) as snapshot:
        digest = hashlib.sha256(b"".join(snapshot.gzipped(snapshot.places))).hexdigest()
    place = f"/files/-/snapshots/{digest}"
    signed_in.routes |= {
        "POST files": in_turn(refusal(409, "pod_starting"), {"url": "/files/", "ticket": "t"}),
        "GET /files/-/ready": in_turn((503, None), (200, None)),
        f"PUT {place}": in_turn(b"", (201, None)),
    }
    Client().run(["true"])
    signed_in.routes[f"HEAD {place}"] = 200, None
    Client().run(["true"])
    _cut, whole = signed_in.seen(f"PUT {place}")
    with tarfile.open(fileobj=io.BytesIO(whole.body)) as tar:
        assert tar.getnames() == ["train.py"]
    assert TOKEN not in str(whole.headers)
    assert signed_in.requests[-1].body["snapshot"]["digest"] == digest


@pytest.mark.parametrize(
    ("flags", "is_frozen"),
    [([], False), (["--snapshot"], True), (["--nodes", "2", "--scratch", "1Gi"], True)],
)
def test_in_a_pod_code_runs_in_place_or_is_frozen_straight_to_the_disk(hub, project, flags, is_frozen):
    hub.routes["POST jobs"] = job()
    pod = {"JUPYTERHUB_API_URL": f"{hub.url}hub/api", "JUPYTERHUB_API_TOKEN": "t", "DEVPOD_POD": "train"}
    for _twice in range(2):
        ctl("run", "--detach", *flags, "--", "true", env=pod | {"DEVPOD_SNAPSHOTS": str(project / "kept")})
    body = hub.requests[-1].body
    assert (body["pod"], body.get("workdir")) == ("train", None if is_frozen else str(project))
    stored = [path.name for path in project.glob("kept/*.index")]
    assert stored == ([f"{body['snapshot']['digest']}.index"] if is_frozen else [])


def record(attempt, rank, offset, data):
    fields = {"attempt": attempt, "rank": rank, "offset": offset, "data": base64.b64encode(data).decode()}
    return json.dumps(fields).encode() + b"\n"


def test_logs_resume_without_gaps_or_repeats(signed_in):
    signed_in.routes["GET jobs/j1"] = job(nodes=2)
    signed_in.routes["GET jobs/j1/log-stream"] = in_turn(
        chunked(record(1, 0, 0, b"caf\xc3"), record(1, 1, 0, b"\xff\n"), b'{"attem', whole=False),
        (503, None),
        chunked(record(1, 0, 2, b"f\xc3\xa9\n"), b"{}\n", record(2, 1, 0, b"again")),
        chunked(b'{"end": true}\n'),
    )
    log = b"".join(Client().stream_logs("j1"))
    assert log == b"[rank 1] \xff\n[rank 0] caf\xc3\xa9\n[rank 1] again"
    queries = [parse_qs(request.query) for request in signed_in.seen("GET jobs/j1/log-stream")]
    cursors = [StreamLog(**{key: value for key, [value] in query.items()}).cursor for query in queries]
    assert cursors == ["", "1.0:4,1.1:2", "1.0:4,1.1:2", "2.1:5"]


def test_a_silent_log_says_once_that_its_job_waits_again(signed_in, capsys):
    ended = made(results.Attempt, attempt=1, message="It gave way.", finished_at=NOON)
    signed_in.routes["GET jobs/j1"] = in_turn(
        job(), job(), job(state="queued", attempts=[ended], queue=place(estimated_start=None))
    )
    signed_in.routes["GET jobs/j1/log-stream"] = chunked(b"{}\n" * 3, b'{"end": true}\n')
    assert list(Client().stream_logs("j1")) == []
    told = "Job j1 waits to run again. Position 2 in the queue. Estimated start: unknown. It gave way.\n"
    assert capsys.readouterr().err == told


def test_merged_lines_are_whole_however_the_chunks_fall():
    choose, merger, merged = random.Random(0), Merger(), b""
    lines = {rank: [b"%d of %d" % (number, rank) for number in range(200)] for rank in range(3)}
    rest = {rank: b"\n".join(each) + b"\n" for rank, each in lines.items()}
    while any(rest.values()):
        rank, size = choose.randrange(3), choose.randrange(30)
        merged += b"".join(merger.add(rank, rest[rank][:size]))
        rest[rank] = rest[rank][size:]
    for rank, expected in lines.items():
        prefix = b"[rank %d] " % rank
        assert [
            line.removeprefix(prefix) for line in merged.splitlines() if line.startswith(prefix)
        ] == expected


def test_progress_bars_and_endless_lines_are_passed_on_without_mixing():
    merger = Merger()
    chunks = [(0, b"1%\r2%\r"), (0, b"3%\r"), (1, b"hi\r\n"), (0, b"x" * 70_000), (0, b"y\n")]
    assert [b"".join(merger.add(rank, data)) for rank, data in chunks] == [
        b"[rank 0] 1%\r[rank 0] 2%\r",
        b"[rank 0] 3%\r",
        b"\n[rank 1] hi\r\n",
        b"[rank 0] " + b"x" * 70_000,
        b"y\n",
    ]


def test_a_failure_shows_its_cause_and_last_lines(signed_in):
    lines = ["\x1b[31mValueError\x1b[0m", "\x1b]0;title\x07"]
    failed = job(
        state="failed", nodes=2, failed_rank=1, exit_code=137, message="Out of memory.", last_lines=lines
    )
    signed_in.routes["GET jobs/j1"] = failed
    for shown in (ctl("wait", "j1", code=137).stdout, ctl("jobs", "j1").stdout):
        assert "Out of memory." in shown
        assert "Rank 1's last lines:\n  ValueError\n" in shown
        assert "\x1b" not in shown


def test_a_sweep_is_a_table_of_parameters_and_results(signed_in):
    counts = {"succeeded": 1, "failed": 1}
    signed_in.routes["GET jobs/s"] = job(
        id="s", kind="sweep", state="failed", exit_code=1, trial_counts=counts
    )
    signed_in.routes["GET jobs/s/trials"] = [
        job(id="s-1", state="failed", parameters={"lr": "1e-3", "ID": "x"}, finished_at=NOON),
        job(
            id="s-2",
            state="succeeded",
            parameters={"lr": "1e-4", "ID": "y"},
            results={"loss\x07": 0.25, "lr": 1},
        ),
    ]
    assert [line.split() for line in ctl("wait", "s", code=1).stdout.splitlines()[:3]] == [
        ["ID", "STATE", "lr", "ID'", r"loss\x07", "lr'"],
        ["s-1", "failed", "1e-3", "x"],
        ["s-2", "succeeded", "1e-4", "y", "0.25", "1"],
    ]
    assert len(json.loads(ctl("jobs", "s", "--json").stdout)["trials"]) == 2
    assert "s-1" in ctl("logs", "s", code=1).stderr


def archive(*members):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as tar:
        for name, kind, value in members:
            member = tarfile.TarInfo(name)
            member.type, member.mode = kind, 0o4777
            if kind == tarfile.REGTYPE:
                member.size = len(value)
                tar.addfile(member, io.BytesIO(value))
            else:
                member.linkname = value
                tar.addfile(member)
    return content.getvalue()


def unpacked(content, folder):
    notes = []
    unpack(iter([content[:700], content[700:]]), FetchRecord(folder), notes.append)
    return notes


def test_a_download_cannot_write_outside_its_folder(tmp_path):
    outside, folder = tmp_path / "outside", tmp_path / "in/side"
    outside.mkdir()
    (outside / "secret").write_text("mine")
    folder.mkdir(parents=True)
    (folder / "planted").symlink_to(outside)
    file, link = tarfile.REGTYPE, tarfile.SYMTYPE
    refused = [
        ("../up", file, b"x"),
        (f"{outside}/absolute", file, b"x"),
        ("planted/through", file, b"x"),
        ("absolute-link", link, str(outside)),
        ("climbing-link", link, "../../outside"),
        ("late-link", link, "here/../x"),
        ("hard", tarfile.LNKTYPE, "planted/secret"),
        ("best", tarfile.LNKTYPE, "steps/9.pt"),  # no files pod sends hard links
        (".devpod-fetch/files", file, b"x"),
        ("pipe", tarfile.FIFOTYPE, ""),
    ]
    kept = [
        ("steps/9.pt", file, b"w"),
        ("latest", link, "steps/9.pt"),
    ]
    for _twice in range(2):
        assert len(unpacked(archive(*refused, *kept, ("here", link, ".")), folder)) == len(refused)
    assert [path.name for path in (*outside.iterdir(), *folder.parent.iterdir())] == ["secret", "side"]
    assert {path.name for path in folder.glob("[!.]*")} == {"planted", "steps", "latest", "here"}
    assert (folder / "latest").read_bytes() == b"w"
    assert (folder / "steps/9.pt").stat().st_mode & 0o7777 == 0o755


@pytest.mark.parametrize("size", [0, 100, 1024, 1100, 2000, 3584])
def test_a_cut_download_is_an_error_and_leaves_no_partial_file(tmp_path, size):
    content = archive(("a", tarfile.REGTYPE, b"a"), ("b", tarfile.REGTYPE, b"b" * 2000))
    with pytest.raises(Unreachable, match="cut short"):
        unpacked(content[:size], tmp_path / "out")
    assert {path.name: path.stat().st_size for path in tmp_path.glob("out/[!.]*")}.items() <= {
        "a": 1,
        "b": 2000,
    }.items()


def test_a_job_without_outputs_says_so(signed_in, home):
    signed_in.routes |= {
        "GET jobs/j1": job(),
        "POST files": {"url": "/f/", "ticket": "t"},
        "GET /f/-/ready": {},
    }
    with pytest.raises(DevPodError, match="no output folder"):
        Client().fetch("j1")
    assert list(home.iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "stdin", "route", "body"),
    [
        (["HF_TOKEN"], "-s3 cret\r\n", "variables/HF_TOKEN", {"value": "-s3 cret"}),
        (["HF_TOKEN=-s3 cret"], "", "variables/HF_TOKEN", {"value": "-s3 cret"}),
        (["HF_TOKEN", "--s3 cret"], "", "variables/HF_TOKEN", {"value": "--s3 cret"}),
        (
            ["r:5000", "--registry", "--username", "u"],
            "cret",
            "registries/r%3A5000",
            {"username": "u", "password": "cret"},
        ),
    ],
)
def test_a_secret_is_sent_as_given_and_not_shown(signed_in, arguments, stdin, route, body):
    signed_in.routes[f"PUT secrets/{route}"] = {"kind": "variable", "name": "N", "updated_at": NOON}
    done = ctl("secret", "set", *arguments, input=stdin)
    assert signed_in.requests[0].body == body
    assert "cret" not in done.stdout + done.stderr


def test_a_sweep_that_could_not_be_prepared_says_why():
    failed = job(id="s", kind="sweep", state="failed", reason="cannot_start", message="No such bucket.")
    assert outcome(Job.from_json(failed)) == "Sweep s failed. No such bucket."
