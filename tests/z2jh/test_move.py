"""A live z2jh release with users and their files, moved over as the guide says, and back."""

import json
import os
from contextlib import ExitStack, closing
from pathlib import Path
from urllib.parse import quote

import pytest
import yaml
from playwright.sync_api import expect

from devpod_spawner.core.containers import main_container
from sandbox.external import manifests
from sandbox.github import defaults as github
from tests.helm.charts import CHART, VALUES, needs_z2jh
from tests.support import wait_until
from tests.support.own_hub import LIGHT_SERVER
from tests.support.users import User
from tests.z2jh.conftest import empty_site, split

pytestmark = [needs_z2jh, pytest.mark.slow, pytest.mark.timeout(1200)]

LARGE_HUB = Path(__file__).with_name("large_hub.yaml")
NAMES = ("3dan", "kim@lab.example", "ada")
# Everything that a container has mounted from the claim, by its folder there.
MOUNTED = r"grep -o '/people/[^ ]*' /proc/self/mountinfo | sort -u"


def where_it_runs(site, sandbox, hub_image):
    """The values that `large_hub.yaml` leaves to the test."""
    inside = f"http://github:{manifests.GITHUB_PORT}"
    [prepare] = yaml.safe_load(LARGE_HUB.read_text())["singleuser"]["initContainers"]
    oauth = {
        "client_id": github.CLIENT_ID,
        "client_secret": github.CLIENT_SECRET,
        "oauth_callback_url": f"{site.url}/hub/oauth_callback",
        "authorize_url": f"{site.access.github_url}/login/oauth/authorize",
        "token_url": f"{inside}/login/oauth/access_token",
        "userdata_url": f"{inside}/api/v3/user",
    }
    return {
        "hub": {"image": split(hub_image), "config": {"GenericOAuthenticator": oauth}},
        "proxy": {"service": {"type": "ClusterIP"}, "chp": {"image": split(hub_image)}},
        "singleuser": {
            "image": split(sandbox.images.user),
            "cmd": LIGHT_SERVER,
            "initContainers": [prepare | {"image": sandbox.images.user}],
        },
    }


def site_values(sandbox):
    """What the doctor asks this hub's operator to add."""
    egress = yaml.safe_load((VALUES / "base.yaml").read_text())["hub"]["networkPolicy"]["egress"]
    ours = {
        "ssh": {"image": sandbox.images.sshd},
        "users_trust_one_another": True,
        # So that code and outputs go through the homes' claim too.
        "volumes": {"data": False, "cache": False, "outputs": False},
    }
    return {
        "hub": {
            "networkPolicy": {"egress": [*egress, {"ports": [{"port": 5432}]}]},
            "config": {"JupyterHub": {"authenticator_class": "generic-oauth"}, "DevPod": ours},
        },
        "singleuser": {"cpu": {"guarantee": 0.01}, "memory": {"guarantee": "64M"}},
    }


def on_stock_servers(site, users, script):
    """Starts each user's server under plain KubeSpawner, and returns what the script prints in each."""

    def pods():
        found = site.kubectl.get("pods", "--selector=component=singleuser-server")["items"]
        return {pod["metadata"]["annotations"]["hub.jupyter.org/username"]: pod for pod in found}

    def server(user):
        return f"{site.url}/hub/api/users/{quote(user.name)}/server"

    for user in users:
        user.api.post(server(user), json={"profile": "small"}).raise_for_status()
    said = []
    for user in users:
        wait_until(lambda u=user: u.api.get(f"{site.url}/hub/api/user").json()["server"], 240, "the server")
        wait_until(
            lambda u=user: not u.api.get(f"{site.url}/hub/api/user").json()["pending"], 240, "the start"
        )
        name = pods()[user.name]["metadata"]["name"]
        said.append(site.kubectl("exec", name, "--container=notebook", "--", "sh", "-c", script))
        user.api.delete(server(user)).raise_for_status()
    wait_until(lambda: not pods(), what="the servers to stop")
    return said


def start_in_the_fancy_form(site, browser, login):
    with browser.new_context() as context:
        context.set_default_timeout(120_000)
        page = context.new_page()
        page.goto(f"{site.url}/hub/spawn")
        page.get_by_text("Sign in with Campus").click()
        page.fill("#login", login)
        page.click("#sign-in")
        page.get_by_role("heading", name="Course GPUs").click()
        expect(page.locator(".devpod-free")).to_contain_text("of 8 free", timeout=60_000)
        with page.expect_request(lambda request: "gpus?" in request.url and "south" in request.url):
            page.locator(".select__control", has_text="North room").click()
            page.get_by_role("option", name="South room").click()
        page.locator("label", has_text="1 × H100").click()
        page.locator("#submit-slot button").click()
        page.wait_for_url("**/spawn-pending/**")


def test_every_user_finds_their_files_and_no_others_after_the_move_and_the_way_back(
    sandbox, hub_image, browser, tmp_path, tmp_path_factory, monkeypatch
):
    with empty_site(sandbox, hub_image, tmp_path) as site, ExitStack() as stack:
        namespace = site.access.namespace
        site.kubectl(
            "label", "--overwrite", "namespace", namespace, "pod-security.kubernetes.io/enforce=baseline"
        )
        sandbox.create_claim("homes", namespace=namespace)
        homes = sandbox.claim_path("homes", namespace)
        (homes / "_course").mkdir()
        (homes / "_course/week1.txt").write_text("week 1\n")
        site.install_z2jh([LARGE_HUB], where_it_runs(site, sandbox, hub_image))
        dan, kim, ada = users = [User(site, name, tmp_path_factory.mktemp("user")) for name in NAMES]
        for user in users:
            stack.enter_context(closing(user.api))
        folders = on_stock_servers(site, users, f"echo $JUPYTERHUB_USER > /home/jovyan/thesis; {MOUNTED}")
        assert (folders[0], folders[2]) == ("/people/x-3dan---eca32e05\n", "/people/ada\n")

        kept, own = tmp_path / "kept.yaml", tmp_path / "site.yaml"
        kept.write_text(site.helm("get", "values", "jupyterhub", "--output=yaml"))
        own.write_text(yaml.dump(site_values(sandbox)))
        files = [kept, VALUES / "base.yaml", own]
        assert "Your authenticator is replaced" in ada.ctl("doctor", "--values", kept, check=False).stdout
        assert "folder people/{username} of the claim homes" in ada.ctl("doctor", "--values", *files).stdout
        site.helm("upgrade", "--install", "devpod", CHART)
        site.install_z2jh(files)

        start_in_the_fancy_form(site, browser, dan.name)
        for user in (kim, ada):
            user.up("cpu")
        wait_until(lambda: dan.pod()["state"] not in ("queued", "starting"), 240, "the form's start")
        assert (dan.pod()["state"], dan.pod()["node"], dan.pod()["gpus"]) == ("running", "node2", 1)
        for user, folder in zip(users, folders, strict=True):
            user.ctl("keys", "add", user.key.with_suffix(".pub"))
            script = (
                f"cat thesis /home/rstudio/thesis course/week1.txt .starts; {MOUNTED}; echo moved >> thesis"
            )
            assert user.ssh(script).stdout == f"{user.name}\n{user.name}\nweek 1\nstart\nstart\n{folder}"
        assert dan.ssh("echo $PWD $SIZE $COURSES; cat /etc/campus/rules.txt").stdout == (
            "/home/jovyan course gpu-course\nbe kind\n"
        )
        assert len(site.kubectl.get("pods", "--selector=billed-to=campus")["items"]) == len(users)
        assert "no profile 'course'" in ada.ctl("run", "--profile=course", "--", "true", check=False).stderr

        (project := tmp_path / "project").mkdir()
        (project / "job.sh").write_text(f"echo $SIZE; head -1 ~/thesis; {MOUNTED}")
        monkeypatch.chdir(project)
        assert dan.ctl("run", "--profile=small", "--", "sh", "job.sh").stdout == f"small\n3dan\n{folders[0]}"
        [job] = json.loads(dan.ctl("jobs", "--json").stdout)
        [server] = site.kubectl.get("pods", "--selector=devpod-spawner.io/kind=files")["items"]
        on_the_claim = [m for m in main_container(server)["volumeMounts"] if m["name"] == "home"]
        assert [f"/{mount['subPath']}\n" for mount in on_the_claim] == [folders[0]]
        assert dan.ctl("rerun", job["id"]).stdout.startswith("small\n")

        for user in users:
            user.clean_up()
        for change in (
            ("rm", "workspace", "--yes"),
            ("snapshot", "workspace"),
            ("clone", "workspace", "copy"),
        ):
            assert "claim of the operator's" in kim.ctl("disk", *change, check=False).stderr
        assert "devpod-spawner.io/owner" not in json.dumps(site.kubectl.get("pvc", "homes"))

        site.helm("rollback", "jupyterhub", "1")
        site.helm("uninstall", "devpod")
        site.await_hub()
        found = on_stock_servers(site, users, "cat /home/jovyan/thesis")
        assert found == [f"{user.name}\nmoved\n" for user in users]
        assert len(os.listdir(homes / "people")) == len(users)
