"""Real jobs that stage from S3, rsync and HTTP, run on scratch, and take SSH sessions."""

import functools
import hashlib
import json
import threading
from contextlib import ExitStack
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from tests.agent.bare_pod import bare_pod
from tests.agent.remote import open_ssh, run
from tests.agent.storage.s3 import KEYS, install_seaweedfs, s3_server
from tests.agent.storage.tars import contents
from tests.support import wait_until
from tests.support.network import policy_values


def submit(user, script, **body):
    """With a GPU, since other tests' pods can fill all that the nodes leave for work without one."""
    request = {"command": ["sh", "-c", script], "gpu": "h100", **body}
    return user.api.post("jobs", json=request).raise_for_status().json()["id"]


def job(user, job_id):
    return user.api.get(f"jobs/{job_id}").json()


def ended(user, job_id):
    wait_until(lambda: job(user, job_id)["state"] in ("succeeded", "failed", "cancelled"), timeout=180)
    return job(user, job_id)


def log(user, job_id):
    return user.api.get(f"jobs/{job_id}/logs").text


def folder_of(sandbox, user, disk):
    return sandbox.claim_path(
        next(each["claim"] for each in user.api.get("disks").json() if each["name"] == disk)
    )


@pytest.fixture
def s3(sandbox, tmp_path_factory):
    program = install_seaweedfs()
    with ExitStack() as stack:
        with sandbox.network():
            server = stack.enter_context(
                s3_server(program, tmp_path_factory.mktemp("s3"), sandbox.public_address)
            )
            for name in (
                "lab/images/a/1.txt",
                "lab/images/2 b.txt",
                "lab/images-old/3.txt",
                "public/words.txt",
            ):
                server.put(name, name.encode())
        yield server


@pytest.fixture
def web(sandbox, tmp_path_factory):
    folder = tmp_path_factory.mktemp("web")
    (folder / "weights.bin").write_bytes(b"weights")
    with sandbox.network():
        server = ThreadingHTTPServer(
            (sandbox.public_address, 0), functools.partial(SimpleHTTPRequestHandler, directory=folder)
        )
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://{sandbox.public_address}:{server.server_port}/weights.bin"
        server.shutdown()


@pytest.fixture
def nas(sandbox, user):
    """A pod with real sshd and rsync, which the user's key opens."""
    with ExitStack() as stack:
        pod = stack.enter_context(bare_pod(sandbox, user.key))
        to_it = {"to": [{"ipBlock": {"cidr": f"{pod.address}/32"}}], "ports": [{"port": 2222}]}
        stack.enter_context(policy_values(sandbox, sandbox.namespace, egress=[to_it]))

        def shell(script):
            where = ("bare", f"--namespace={pod.namespace}", "--container=notebook")
            sandbox.kubectl("exec", *where, "--", "sh", "-c", f"cd && {script}")

        files = "mkdir -p set/deep && echo 1 >set/deep/one && echo 2 >'a file' && ln -s deep/one set/link"
        shell(files)
        yield SimpleNamespace(url=f"ssh://dev@{pod.address}:2222", shell=shell)


def test_data_from_s3_a_nas_and_the_web_is_staged_once_and_follows_its_source(sandbox, user, s3, nas, web):
    def source(name, url):
        return {"name": name, "url": url} | ({"endpoint": s3.endpoint} if url.startswith("s3:") else {})

    public, private = source("words", "s3://public/words.txt"), source("images", "s3://lab/images")
    refused = {
        "set AWS_ACCESS_KEY_ID": submit(user, "true", data=[public, private]),
        "secret set SSH_PRIVATE_KEY": submit(user, "true", data=[source("set", f"{nas.url}/workspace/set")]),
        "no files at that address": submit(user, "true", data=[source("typo", "s3://public/wrods")]),
    }
    for words, job_id in refused.items():
        assert ended(user, job_id)["state"] == "failed"
        assert words in job(user, job_id)["message"]

    for name, value in (KEYS | {"SSH_PRIVATE_KEY": user.key.read_text()}).items():
        user.api.put(f"secrets/variables/{name}", json={"value": value}).raise_for_status()
    data = [
        public,
        private,
        source("set", f"{nas.url}/workspace/set"),
        source("one", f"{nas.url}/~/a%20file"),
    ]
    data.append({"name": "model", "url": web, "sha256": hashlib.sha256(b"weights").hexdigest()})
    at_once = [submit(user, "cd /data && stat -c %i words images set one model", data=data) for _ in range(2)]
    for job_id in at_once:
        assert ended(user, job_id)["state"] == "succeeded", job(user, job_id)["message"]
    assert log(user, at_once[0]) == log(user, at_once[1]) != ""
    staged = contents(folder_of(sandbox, user, "data"))
    assert {name: data for name, data in staged.items() if not name.startswith(".")} == {
        "words/words.txt": b"public/words.txt",
        "images/a/1.txt": b"lab/images/a/1.txt",
        "images/2 b.txt": b"lab/images/2 b.txt",
        "set/deep/one": b"1\n",
        "set/link": "deep/one",
        "one/a file": b"2\n",
        "model/weights.bin": b"weights",
    }

    show = "cd /data; cat images/a/1.txt; echo; find set -type f | sort | xargs -d'\\n' grep -H .; echo shown"
    earlier = submit(user, f"echo up; until [ -e /data/go ]; do sleep 0.1; done; {show}", data=data)
    wait_until(lambda: "up" in log(user, earlier), timeout=120)
    with sandbox.network():
        s3.put("lab/images/a/1.txt", b"LAB/IMAGES/A/1.TXT")
    nas.shell("rm -r set/deep && echo 3 >'set/new é'")
    later = submit(user, f"{show}; touch go", data=data)
    assert [ended(user, job_id)["state"] for job_id in (later, earlier)] == ["succeeded"] * 2
    assert log(user, earlier) == "up\nlab/images/a/1.txt\nset/deep/one:1\nshown\n"
    assert log(user, later).endswith("\nLAB/IMAGES/A/1.TXT\nset/new é:3\nshown\n")
    assert log(user, later).count("devpod:") == 2, "the other sources are unchanged"


@pytest.fixture
def one_node_user(sandbox, new_user):
    """Someone whose outputs disk was made ReadWriteOnce."""
    user = new_user()
    manifests = user.api.post("pods", json={"dry_run": True}).json()["manifests"]
    [claim] = (
        each for each in manifests if each["metadata"]["labels"].get("devpod-spawner.io/disk") == "outputs"
    )
    claim["spec"] |= {"accessModes": ["ReadWriteOnce"], "storageClassName": sandbox.node_bound_class}
    sandbox.kubectl.apply(claim)
    yield user
    user.clean_up()


@pytest.mark.slow
def test_ranks_on_scratch_take_ssh_and_their_outputs_are_collected_after_a_failure(
    sandbox, one_node_user, tmp_path
):
    user = one_node_user
    (tmp_path / "train.sh").write_text(
        "cd $DEVPOD_OUTPUT_DIR; echo $NODE_RANK.$DEVPOD_ATTEMPT >>history; echo training\n"
        "trap 'echo saved >checkpoint; exit 143' TERM\n"
        "while [ $DEVPOD_ATTEMPT = 1 ]; do [ -e /tmp/fail ] && exit 3; sleep 0.1; done\n"
    )
    options = ("--nodes=2", "--gpu=h100", "--scratch=1Gi", "--retries=1", "--detach", "--json")
    started = run(user, "devpodctl", "run", *options, "--", "sh", "train.sh", cwd=tmp_path)
    job_id = json.loads(started)["id"]
    wait_until(lambda: log(user, job_id).count("training") == 2, timeout=120)

    inside = "echo $NODE_RANK $SIMULATED_GPUS; ls $DEVPOD_WORKDIR; touch /tmp/fail; sleep 60"
    with open_ssh(user, inside, host=f"devpod-{job_id}_1") as session:
        assert session.stdout.readline().startswith("1 gpu")
        assert session.stdout.readline() == "train.sh\n"
        assert ended(user, job_id)["state"] == "succeeded"

    outputs = contents(folder_of(sandbox, user, "outputs") / job_id)
    logs = [outputs.pop(f"logs/attempt-{attempt}/rank-{rank}.log") for attempt in (1, 2) for rank in (0, 1)]
    assert all(b"training" in text for text in logs)
    assert outputs == {"history": b"0.1\n0.2\n", "checkpoint": b"saved\n", "rank-1/history": b"1.1\n1.2\n"}
