"""From a new laptop to an editor, with the login approved in a real browser."""

import json
import stat

import httpx

from tests.client.background import Background, answer_in_browser, as_on_a_new_laptop


def test_three_commands_to_an_editor_and_logout_revokes(sandbox, user, sign_in, tmp_path):
    as_on_a_new_laptop(user)
    sandbox.github.set_keys(user.name, [])
    with Background("devpodctl", "login", f"{sandbox.url}/hub/devpod/", env=user.env) as login:
        assert answer_in_browser(login, sign_in(user.name), "#approve") == 0, login.output
        assert "made and registered" in login.output
    saved = user.home / ".config/devpodctl/config.json"
    assert stat.S_IMODE(saved.stat().st_mode) == 0o600
    assert json.loads(user.ctl("whoami", "--json").stdout)["token_expires_at"]

    started = user.ctl("up", "--gpu", "H100")
    assert "1 × h100" in started.stdout
    assert "devpodctl open vscode" in started.stdout

    # Like VS Code, this runs plain ssh with none of the shell's variables.
    ssh = f"env -i {user.run('which', 'ssh').stdout.strip()} -F {user.home}/.ssh/config -o BatchMode=yes"
    (tmp_path / "code").write_text(f'#!/bin/sh\necho "$2" > {tmp_path}/opened\n')
    (tmp_path / "code").chmod(0o755)
    user.env["PATH"] = f"{tmp_path}:{user.env['PATH']}"
    user.ctl("open", "vscode")
    assert (tmp_path / "opened").read_text() == "vscode-remote://ssh-remote+devpod/workspace\n"
    assert user.run("sh", "-c", f"{ssh} devpod printenv DEVPOD_GPU_TYPE").stdout == "h100\n"

    [token] = (hub["token"] for hub in json.loads(saved.read_text())["hubs"].values())
    with httpx.Client(headers={"Authorization": f"token {token}"}, trust_env=False) as holder:
        assert holder.post(f"{sandbox.url}/hub/api/users/{user.name}/tokens").status_code in (403, 404)
        assert holder.get(f"{sandbox.url}/hub/api/devpod/v1/me").status_code == 200
        user.ctl("logout")
        assert holder.get(f"{sandbox.url}/hub/api/devpod/v1/me").status_code in (401, 403)
    assert token not in saved.read_text()
    assert "devpodctl login" in user.run("sh", "-c", f"{ssh} devpod true", check=False).stderr

    user.env |= {"DEVPOD_URL": sandbox.url, "DEVPOD_TOKEN": token}
    assert json.loads(user.ctl("ls", "--json", check=False).stdout)["reason"] == "not_signed_in"


def test_a_denied_login_saves_nothing(sandbox, user, sign_in):
    as_on_a_new_laptop(user)
    with Background("devpodctl", "login", sandbox.url, "--json", env=user.env) as login:
        assert answer_in_browser(login, sign_in(user.name), "#deny") == 1
        assert "login_denied" in login.output
    assert list(user.home.iterdir()) == []
