"""The install's default: a subdomain for each user, behind the proxy's own HTTPS with a wildcard certificate."""

import json
import ssl
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
import trustme
from playwright.sync_api import expect

from tests.client.background import Background, answer_in_browser, as_on_a_new_laptop
from tests.support.own_hub import own_hub

pytestmark = pytest.mark.slow

HOST = "hub.localhost"
JUPYTER = (
    "c.KubeSpawner.cmd = ['jupyterhub-singleuser']\nc.DevPod.volumes = {'data': False, 'cache': False}\n"
)


@pytest.fixture(scope="module")
def site(sandbox, tmp_path_factory):
    """A hub that began on one origin, where ada started a pod, and has followed the upgrade steps."""
    folder, ca = tmp_path_factory.mktemp("tls"), trustme.CA()
    certificate = ca.issue_cert(HOST, f"*.{HOST}", "127.0.0.1")
    ca.cert_pem.write_to_path(folder / "ca.crt")
    certificate.private_key_pem.write_to_path(folder / "tls.key")
    certificate.cert_chain_pems[0].write_to_path(folder / "tls.crt")
    with own_hub(sandbox) as hub:
        hub.start(JUPYTER)
        ada, grace = hub.user(), hub.user()
        ada.up()
        hub.crash()
        # As the JupyterHub chart starts it. tests/helm holds the chart to these.
        options = ("--host-routing", f"--ssl-key={folder}/tls.key", f"--ssl-cert={folder}/tls.crt")
        hub.serve_https(ssl.create_default_context(cafile=folder / "ca.crt"), *options)
        port = urlsplit(hub.url).port
        origin = f"https://{HOST}:{port}"
        hub.start(
            f"{JUPYTER}c.DevPod.users_trust_one_another = False\n"
            f"c.JupyterHub.subdomain_host = c.JupyterHub.public_url = '{origin}'\n"
            f"c.DevPodGitHubAuthenticator.oauth_callback_url = '{origin}/hub/oauth_callback'"
        )
        yield SimpleNamespace(hub=hub, origin=origin, port=port, ca=folder / "ca.crt", ada=ada, grace=grace)


def signed_in(site, browser, user):
    page = browser.new_page(ignore_https_errors=True)  # Chromium cannot be given a CA; devpodctl checks it
    page.set_default_timeout(120_000)
    page.goto(f"{site.origin}/hub/oauth_login")
    page.fill("#login", user.name)
    page.click("#sign-in")
    page.wait_for_url(f"{site.origin}/hub/devpod/")
    return page


def log_in(site, page, user):
    as_on_a_new_laptop(user)
    with Background("devpodctl", "login", site.origin, "--ca-file", site.ca, env=user.env) as login:
        assert answer_in_browser(login, page, "#approve") == 0, login.output


def test_the_browser_devpodctl_ssh_and_uploads_work(site, browser, tmp_path, monkeypatch):
    grace, own = site.grace, f"https://{site.grace.name}.{HOST}:{site.port}"
    with signed_in(site, browser, grace) as page:
        log_in(site, page, grace)
        page.goto(f"{site.origin}/hub/spawn")
        page.locator("#spawn_form [type=submit]").click()
        page.wait_for_url(f"{own}/user/{grace.name}/lab**")
        expect(page.locator(".jp-Launcher")).to_be_visible(timeout=120_000)

        # A page of the pod is not signed in to the hub, at its own origin or at the hub's, and nobody signs in there.
        ask = "url => fetch(url, {credentials: 'include'}).then(answer => answer.status, () => 'blocked')"
        assert page.evaluate(ask, f"{own}/hub/api/user") == 403
        assert page.evaluate(ask, f"{site.origin}/hub/api/user") == "blocked"
        page.goto(f"{own}/hub/login")
        assert page.url.startswith(f"{site.origin}/hub/")
        cookies = {each["name"] for each in page.context.cookies(site.origin)}
        assert "__Host-jupyterhub-hub-login" in cookies

        assert grace.ssh("echo $JUPYTERHUB_USER").stdout == f"{grace.name}\n"
        (tmp_path / "note").write_text("uploaded\n")
        monkeypatch.chdir(tmp_path)
        assert (
            grace.ctl("run", "--", "sh", "-c", 'tee "$DEVPOD_OUTPUT_DIR/copy" < note').stdout == "uploaded\n"
        )
        [job] = json.loads(grace.ctl("jobs", "--json").stdout)
        grace.ctl("fetch", job["id"])
        assert next(tmp_path.rglob("copy")).read_text() == "uploaded\n"
        assert {each["status"] for each in json.loads(grace.ctl("doctor", "--json").stdout)} == {"ok"}

        page.goto(f"{site.origin}/hub/devpod/")
        page.on("dialog", lambda dialog: dialog.accept())
        page.get_by_role("button", name="Stop: default").click()
        expect(page.get_by_role("link", name="Pick GPUs and start")).to_be_visible(timeout=120_000)


def test_a_pod_from_before_the_subdomains_goes_on(site, browser):
    ada = site.ada
    with signed_in(site, browser, ada) as page:
        log_in(site, page, ada)
        assert ada.ssh("echo still here").stdout == "still here\n"
        [pod] = json.loads(ada.ctl("ls", "--json").stdout)
        page.goto(pod["url"])
        expect(page.locator(".jp-Launcher")).to_be_visible(timeout=60_000)
        assert urlsplit(page.url).hostname == f"{ada.name}.{HOST}"
