"""Pods and jobs whose images really come from a registry, which may want a login, or be slow or busy."""

import pytest

from sandbox.cluster.registry import LOGIN, PRIVATE_HOST
from tests.support import wait_until
from tests.support.jobs import finished, job_when, submit
from tests.support.journey import run_journey
from tests.support.own_hub import own_hub
from tests.support.registry import PushedImage

CONFIG = """\
c.DevPod.unlisted_pull_policy = "Always"
c.KubeSpawner.delete_grace_period = 1
"""


@pytest.fixture(scope="module")
def hub(sandbox):
    with own_hub(sandbox) as hub:
        hub.start(CONFIG)
        yield hub


@pytest.fixture
def sign_in(hub):
    with hub.users() as make:
        yield make


def begin(user, image):
    user.api.post("pods", json={"gpu": "cpu", "image": image}).raise_for_status()


def settled(user):
    wait_until(lambda: user.pod()["state"] not in ("queued", "starting"), 180, "the start to end")
    return user.pod()


def still_starting(user, text):
    def says_it():
        pod = user.pod()
        assert pod["state"] in ("queued", "starting"), pod
        return text in str(pod)

    wait_until(says_it, 120, f"the start to say {text!r}")


def log_in_to_registry(user, password):
    user.ctl("secret", "set", PRIVATE_HOST, "--registry", "--username", LOGIN[0], input=password)


def test_a_private_image_is_for_those_with_a_login_even_once_a_node_has_it(sandbox, hub, sign_in):
    image = PushedImage(sandbox, private=True)
    ada, without, mistaken, typo = (sign_in() for _ in range(4))
    for user, password in ((ada, LOGIN[1]), (typo, LOGIN[1]), (mistaken, "wrong")):
        log_in_to_registry(user, password)
    assert hub.run_in(ada.up(image=image.name), "wc -c </pulled").strip() == str(image.size)
    assert image.bytes_pulled() >= image.size

    refused = {without: image.name, mistaken: image.name, typo: f"{image.name}0"}
    for user, name in refused.items():
        begin(user, name)
    ends = [settled(user) for user in refused]
    assert [(pod["state"], pod["reason"]) for pod in ends] == [("failed", "image_not_found")] * 3
    assert "401 Unauthorized" in ends[1]["message"]
    assert f"{image.name}0: not found" in ends[2]["message"]


def test_a_docker_hub_login_under_a_name_that_no_node_looks_for_is_refused(sign_in):
    login = {"username": "ada", "password": "secret"}
    answer = sign_in().api.put("secrets/registries/hub.docker.com", json=login)
    assert answer.is_client_error
    assert "set it for docker.io" in answer.text


@pytest.mark.slow
def test_a_busy_or_broken_registry_is_waited_out_with_its_answer_shown(sandbox, sign_in):
    busy, down, cut = (PushedImage(sandbox) for _ in range(3))
    users = {busy: sign_in(), down: sign_in(), cut: sign_in()}
    with busy.fault(status=429), down.fault(status=503), cut.fault(reset=True):
        for image, user in users.items():
            begin(user, image.name)
        job = submit(users[busy], "test -e /pulled", gpu="cpu", image=busy.name)
        for image, text in ((busy, "429 Too Many Requests"), (down, "503 Service"), (cut, "reset by peer")):
            still_starting(users[image], text)
        job_when(users[busy], job, lambda seen: "429" in str(seen), "showing the registry's answer")
    assert [settled(user)["state"] for user in users.values()] == ["running"] * 3
    assert finished(users[busy], job)["state"] == "succeeded"


@pytest.mark.slow
def test_a_slow_pull_is_shown_and_ends_well(sandbox, sign_in):
    image, user = PushedImage(sandbox, size=8 * 2**20), sign_in()
    with image.fault(bytes_per_second=100_000):
        begin(user, image.name)
        wait_until(lambda: image.bytes_pulled() > 100_000, 120, "the download")
        still_starting(user, "Pulling image")
    assert settled(user)["state"] == "running"


@pytest.mark.slow
def test_the_journey_on_a_private_image(sandbox):
    image = PushedImage(sandbox, private=True)
    with own_hub(sandbox) as hub, hub.users() as sign_in:
        hub.start(f"{CONFIG}c.KubeSpawner.cmd = ['jupyterhub-singleuser']")
        user = sign_in()
        log_in_to_registry(user, LOGIN[1])
        run_journey(hub, user, image=image.name)
    assert image.bytes_pulled() >= 2 * image.size  # by both nodes
