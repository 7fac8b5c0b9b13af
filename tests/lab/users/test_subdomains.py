"""The install's default: a subdomain for each user, behind the proxy's own HTTPS with a wildcard certificate."""

import json
import ssl
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
import trustme
from playwright.sync_api import expect

from tests.client.background import Background, answer_in_browser, as_on_a_new_laptop
from tests.support import shares, wait_until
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


def share_on_the_dashboard(page, guest, port=None):
    page.get_by_role("button", name="Share: a port or JupyterLab").click()
    page.get_by_label("Their name on this hub").fill(guest.name)
    if port:
        page.get_by_label("Port", exact=True).fill(port)
    else:
        page.get_by_label("What they get").select_option("The whole JupyterLab")
        expect(page.locator("dialog")).to_contain_text("run code as you")
    page.get_by_role("button", name="Share", exact=True).click()
    expect(page.locator("dialog")).to_have_count(0, **shares.LONG)


def test_shares_have_an_origin_of_their_own_and_outlast_the_hub(site, browser):
    hub, ada, grace = site.hub, site.ada, site.grace
    links = f"{site.origin}/hub/devpod/shared/{ada.name}/default"
    with signed_in(site, browser, ada) as owner, signed_in(site, browser, grace) as app:
        log_in(site, owner, ada)
        ada.ssh(shares.serve_apps(7860))
        owner.goto(f"{site.origin}/hub/devpod/")
        share_on_the_dashboard(owner, grace, port="7860")
        app.goto(f"{links}/7860")
        shares.expect_app_to_answer(app, "hello")
        address = app.url
        assert urlsplit(address).hostname not in (HOST, f"{ada.name}.{HOST}", f"{grace.name}.{HOST}")

        # No path there leads anywhere but to the app, which is given no cookie of the guest's.
        ask = "url => fetch(url, {credentials: 'include'}).then(answer => answer.json(), () => 'blocked')"
        for path in ("hub/api/user", f"user/{ada.name}/api/contents", "-/activity"):
            seen = app.evaluate(ask, address + path)
            assert seen["port"] == 7860
            assert "Cookie" not in seen["headers"]
        assert app.evaluate(ask, f"{site.origin}/hub/api/user") == "blocked"

        share_on_the_dashboard(owner, grace)
        with signed_in(site, browser, grace) as lab:
            shares.enter_jupyterlab(lab, f"{links}/lab")
            hub.start()
            shares.expect_app_to_answer(app, "after a restart")
            assert app.evaluate(ask, f"{address}x")["port"] == 7860
            assert shares.jupyters_answers(lab) == [200, 200]
            owner.get_by_role("button", name=f"Revoke: port 7860 of default, to {grace.name}").click()
            expect(app.locator("#state")).to_have_text("closed", **shares.LONG)
            assert app.goto(f"{links}/7860").status == 403

            # The pod ends a share on time by itself. The hub is killed first, unless the machine is very slow.
            ada.ctl("share", grace.name, "--for=3s")
            hub.crash()
            lab.wait_for_function("window.state === 'closed'", **shares.LONG)
            hub.start()
            shares.expect_to_be_put_out_of_jupyterlab(lab)

        # The guest gives it up by JupyterHub's own API, which knows nothing of ports.
        ada.ctl("share", grace.name, "--port=7860")
        app.goto(address)
        shares.expect_app_to_answer(app, "again")
        with signed_in(site, browser, grace) as page:
            leave = (
                "url => fetch(`${url}?_xsrf=${jhdata.xsrf_token}`, {method: 'DELETE'}).then(r => r.status)"
            )
            assert page.evaluate(leave, f"/hub/api/users/{grace.name}/shared/{ada.name}/") == 204
        expect(app.locator("#state")).to_have_text("closed", **shares.LONG)
        wait_until(lambda: json.loads(ada.ctl("share", "--json").stdout) == [])


def test_a_jobs_page_gets_its_outputs_from_the_users_own_origin(site, browser, tmp_path, monkeypatch):
    ada = site.ada
    (tmp_path / "dot.gif").write_bytes(
        b"GIF89a\1\0\1\0\x80\0\0\0\0\0\xff\xff\xff,\0\0\0\0\1\0\1\0\0\2\2D\1\0;"
    )
    monkeypatch.chdir(tmp_path)
    with signed_in(site, browser, ada) as page:
        log_in(site, page, ada)
        job = json.loads(ada.ctl("run", "--json", "--", "cp", "dot.gif", "{{ output_dir }}").stdout)
        page.goto(f"{site.origin}/hub/devpod/jobs/{job['id']}")
        page.get_by_role("button", name="Browse").click()
        page.get_by_role("button", name="dot.gif", exact=True).click()
        expect(page.get_by_alt_text("dot.gif")).to_have_js_property("naturalWidth", 1, timeout=60_000)
        with page.expect_download() as download:
            page.get_by_role("button", name="Download: dot.gif").click()
        assert urlsplit(download.value.url).hostname == f"{ada.name}.{HOST}"
        assert download.value.path().read_bytes() == (tmp_path / "dot.gif").read_bytes()
