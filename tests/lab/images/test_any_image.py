"""Images that were not made for a hub, and users' own ids, on the real cluster."""

import json
from contextlib import contextmanager

import pytest

from tests.agent.remote import Jupyter
from tests.lab.images.any_images import (
    CONDA_ENV,
    NEWER_PYTHON,
    NODE,
    ImageMaker,
    broken_images,
    working_images,
)
from tests.support import unique, wait_until
from tests.support.jobs import finished, log_of, submit
from tests.support.own_hub import own_hub

pytestmark = pytest.mark.slow

MAPPED, HOOKED, LOST = (unique(name) for name in ("mapped", "hooked", "lost"))
CONFIG = f"""
async def ids_of(spawner):
    if spawner.user.name == {LOST!r}:
        raise ConnectionError("ldap://admin:hunter2@directory")
    if spawner.user.name == {HOOKED!r}:
        return {{"uid": 7002, "gid": 7000, "extra_gids": [7100]}}
c.DevPod.account_hook = ids_of
c.KubeSpawner.cmd = ["jupyterhub-singleuser"]
c.KubeSpawner.node_selector = {{"kubernetes.io/hostname": {NODE!r}}}
c.KubeSpawner.cpu_guarantee = 0.01
"""


@pytest.fixture(scope="module")
def hub(sandbox):
    maker = ImageMaker(sandbox)
    with own_hub(sandbox) as hub:
        hub.images, broken = working_images(maker), broken_images(maker)
        hub.sudoers = unique("sudoers")
        settings = {
            # The other two are not on the list.
            "images": {"torch": hub.images["torch"], "root": {"image": hub.images["root"], "root": True}}
            | broken,
            "accounts": {
                "users": {MAPPED: {"uid": 6001, "gid": 6000, "extra_gids": [6100]}},
                "sudo": [f"{sandbox.github.organization}:{hub.sudoers}"],
            },
            "volumes": {"data": False},
        }
        hub.start(f"c.DevPod.update({settings})\n{CONFIG}")
        yield hub


@contextmanager
def pod_security(hub, level):
    def enforce(level):
        hub.kubectl(
            "label", "--overwrite", "namespace", hub.namespace, f"pod-security.kubernetes.io/enforce={level}"
        )

    enforce(level)
    try:
        yield
    finally:
        enforce("restricted")


@contextmanager
def dev_pod(hub, user, image):
    pod = user.up(image=image)
    try:
        yield pod, Jupyter(hub, user, pod)
    finally:
        user.down()


def output_of(user, script, **fields):
    job = finished(user, submit(user, script, **fields))
    said = log_of(user, job["id"])
    assert job["state"] == "succeeded", (job, said)
    return said


def test_python_with_torch_and_no_jupyter_under_a_mapped_uid(hub):
    user = hub.user(MAPPED)
    sum_up = (
        "import os, sys, torch; print(torch.ones(3).sum().item(), sys.prefix, os.environ['FROM_ENTRYPOINT'])"
    )
    command = f'python -c "{sum_up}"; id -u; id -G'
    expected = ["3.0", "/opt/conda", "yes", "6001", "6000", "100", "6100"]
    with dev_pod(hub, user, "torch") as (pod, jupyter):
        cell = f"{sum_up}\n!id -u; id -G\n!python -c 'import IPython' 2>&1 | tail -1"
        assert jupyter.in_notebook(cell).split(maxsplit=7) == [
            *expected,
            "ModuleNotFoundError: No module named 'IPython'\r\n",
        ]
        assert user.ssh(command).stdout.split() == expected

        page = jupyter.request("GET", "lab").raise_for_status().text
        assert '"name": "devpod-lab"' in page
        assert jupyter.request("GET", "lab/extensions/devpod-lab/remoteEntry.js").status_code == 200
        script = page.split('<script defer="defer" src="')[1].split("/static/")[1].partition('"')[0]
        assert jupyter.request("GET", f"static/{script}").status_code == 200
        run = "/opt/devpod/run"
        assert int(hub.run_in(pod, f"test ! -e {run}/jupyter-unwatched && stat -c %Y {run}/marks/cell")) > 0
    assert output_of(user, command, image="torch").split() == expected


def test_a_newer_conda_python_keeps_its_environment_and_its_packages(hub):
    user = hub.user(HOOKED)
    facts = (
        "import os, sys, tornado; print(sys.version[:4], sys.prefix, tornado.__version__, os.getuid(), "
        "*map(os.getenv, ['LD_LIBRARY_PATH', 'CONDA_PREFIX', 'HF_HOME', 'TORCH_HOME']), os.popen('whoami').read())"
    )
    expected = [
        NEWER_PYTHON,
        CONDA_ENV,
        "4.5",
        "7002",
        f"{CONDA_ENV}/lib",
        CONDA_ENV,
        "/opt/models",
        "/cache/torch",
        "dev",
    ]
    with dev_pod(hub, user, hub.images["conda"]) as (_, jupyter):
        leaks = "\nprint([each for each in (*sys.path, *os.environ.values()) if 'suppl' in each or 'inline' in each])"
        assert jupyter.in_notebook(facts + leaks).split() == [*expected, "[]"]
        assert user.ssh(f'python -c "{facts}"').stdout.split() == expected
        assert f"<{CONDA_ENV}/bin/python 0>" in jupyter.in_terminal(
            'echo "<$(which python) $(env | grep -ci suppl)>"'
        )
    assert output_of(user, ["python", "-c", facts], image=hub.images["conda"]).split() == expected


def test_an_image_that_expects_root_gets_it_under_baseline(hub, sandbox):
    user = hub.user()
    command = "whoami; train; python3 -c 'import labtools; print(labtools.__version__)'; touch /etc/mine"
    with pod_security(hub, "baseline"):
        with dev_pod(hub, user, "root") as (_, jupyter):
            cell = "import labtools; print(labtools.__version__, open('/root/weights').read())"
            assert jupyter.in_notebook(cell).split() == ["1.0", "heavy"]
            said = user.ssh(
                f"{command}; test -t 0 && (umask 77; mkdir private; touch private/key)", "-tt"
            ).stdout
            assert said.split() == ["root", "heavy", "1.0"]
        job = f"{command}; umask 77; echo best >$DEVPOD_OUTPUT_DIR/model"
        assert output_of(user, job, image="root").split() == ["root", "heavy", "1.0"]

    # Without root, the same image runs as far as it can. What root left on the disks is the user's.
    said = output_of(user, "rm -r ~/private && cat /outputs/*/model", image=hub.images["root-as-user"])
    assert "expects root: its PATH has /root/.local/bin, and uid 1000 cannot enter /root" in said
    assert said.endswith("best\n")

    refused = user.api.post("jobs", json={"command": ["true"], "image": "root"}).json()
    assert (refused["reason"], "enforce=baseline" in refused["message"]) == ("pod_security", True)


def test_a_group_gets_sudo_under_baseline_though_the_image_has_none(hub, sandbox):
    name = unique("sudoer")
    sandbox.github.set_teams(name, [hub.sudoers])
    user = hub.user(name)
    script = (
        "whoami; grep CapEff /proc/self/status; sudo id -u; sudo -u nobody whoami; "
        "sudo A=b sh -c 'echo $A >/etc/a'; cat /etc/a"
    )
    with pod_security(hub, "baseline"):
        assert output_of(user, script, image="torch").split() == [
            "dev",
            "CapEff:",
            "0" * 16,
            "0",
            "nobody",
            "b",
        ]


def test_a_failing_hook_starts_nothing_and_tells_no_secret(hub):
    answer = hub.user(LOST).api.post("jobs", json={"command": ["true"]})
    assert (answer.status_code, answer.json()["reason"]) == (503, "account_unavailable")
    assert "hunter2" not in answer.text


def test_images_that_cannot_work_say_why(hub):
    user = hub.user()
    reasons = {
        "no-shell": "has no shell",
        "no-python": "has no Python 3.10 or later",
        "foreign": "is not built for the processor of its node",
        "program": "set `entrypoint: false`",
        "swallower": "set `entrypoint: false`",
    }
    jobs = {image: submit(user, ["true"], image=image) for image in reasons}
    for image, job_id in jobs.items():
        job = finished(user, job_id)
        assert (job["state"], job["reason"]) == ("failed", "cannot_start"), json.dumps(job)
        assert reasons[image] in job["message"]

    for image in ("no-shell", "program"):
        user.api.post("pods", json={"gpu": "cpu", "name": image, "image": image}).raise_for_status()
    for image in ("no-shell", "program"):
        wait_until(lambda image=image: user.pod(image)["state"] == "failed", 120, image)
        assert reasons[image] in user.pod(image)["message"]
