"""Showing a colleague an app and then JupyterLab, on a hub with one origin. tests/lab/users has subdomains."""

import json

from playwright.sync_api import expect

from tests.agent.remote import Jupyter
from tests.support import shares, unique, wait_until


def test_a_guest_gets_one_port_then_jupyterlab_and_is_put_out_of_each(sandbox, user, new_user, sign_in):
    grace, pod = new_user(unique("grace")), user.up()
    user.ssh(shares.serve_apps(7860))
    as_the_pod = Jupyter(sandbox, user, pod)
    for wrong, words in (("nobody-here", "no user"), (user.name, "That is you")):
        assert words in user.ctl("share", wrong, "--port=7860", check=False).stderr
    token = {"Authorization": f"token {user.ssh('printenv JUPYTERHUB_API_TOKEN').stdout.strip()}"}
    assert "dashboard" in user.api.post("pods/default/shares", json={"user": grace.name}, headers=token).text

    port = json.loads(user.ctl("share", grace.name.upper(), "--port=7860", "--for=1h", "--json").stdout)
    assert [each["url"] for each in json.loads(grace.ctl("share", "--json").stdout)] == [port["url"]]
    page = sign_in(grace.name)
    page.goto(f"{sandbox.url}/hub/devpod/")
    page.get_by_role("link", name=f"Open: port 7860 of default, from {user.name}").click()
    shares.expect_app_to_answer(page, "hello")
    others = (
        port["url"].replace("7860", "7861"),
        port["url"].replace("7860", "lab"),
        as_the_pod.url + "proxy/7860/",
    )
    assert [page.request.get(each).status for each in others] == [403] * 3

    jupyterlab = user.ctl("share", "default", grace.name)
    assert "run code as you" in jupyterlab.stderr
    lab = page.context.new_page()
    shares.enter_jupyterlab(lab, jupyterlab.stdout.splitlines()[1].strip())
    assert shares.jupyters_answers(lab) == [200, 200]

    user.ctl("unshare", grace.name, "--port=7860")
    expect(page.locator("#state")).to_have_text("closed", **shares.LONG)
    assert page.request.get(port["url"]).status == 403
    assert lab.evaluate("window.state") == "open"

    assert "until you stop that pod" in user.ctl("unshare").stderr
    shares.expect_to_be_put_out_of_jupyterlab(lab)
    assert as_the_pod.status() == 403  # the guest could have read that token
    assert grace.api.get("shares").json() == []

    user.ctl("share", grace.name)
    page.goto(f"{sandbox.url}/hub/devpod/")
    ask = "url => fetch(`${url}?_xsrf=${jhdata.xsrf_token}`).then(answer => answer.json())"
    at_jupyterhub = f"{sandbox.url}/hub/api/users/{grace.name}/shared"
    assert len(page.evaluate(ask, at_jupyterhub)["items"]) == 1
    user.down()
    wait_until(lambda: not page.evaluate(ask, at_jupyterhub)["items"], what="the share to end with its pod")
    assert grace.api.get("shares").json() == []
