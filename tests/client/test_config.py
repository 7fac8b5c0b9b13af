import codecs
import json
import stat

import pytest

from devpod_spawner.client import Client, DevPodError, NotSignedIn
from devpod_spawner.client.config import Config, base_url, find_login
from tests.client.scripted import ME, TOKEN, ScriptedHub, ctl, in_turn, refusal

A, B = "https://a.example/", "https://b.example/"
POD_HUB = "http://hub:8081/base/"


def save(current=A):
    config = Config()
    config.hubs = {A: {"user": "ada", "token": "for-a"}, B: {"user": "ada", "token": "for-b"}}
    config.current = current
    config.save()
    return config


def chosen(url=None):
    login = find_login(url)
    return login.url, login.token


@pytest.fixture
def in_pod(monkeypatch):
    monkeypatch.setenv("JUPYTERHUB_API_URL", f"{POD_HUB}hub/api")
    monkeypatch.setenv("JUPYTERHUB_API_TOKEN", "for-pod")


@pytest.mark.parametrize(
    ("typed", "url"),
    [
        ("hub.example.org", "https://hub.example.org/"),
        (" HTTPS://Hub.Example.org:443 ", "https://hub.example.org/"),
        ("http://127.0.0.1:8000/hub/devpod/?token=x#y", "http://127.0.0.1:8000/"),
        ("https://x.org/jupyter/hub/login?next=%2F", "https://x.org/jupyter/"),
        ("https://x.org/jupyter/user/ada/lab/tree/hub/a.py", "https://x.org/jupyter/"),
        ("https://x.org/hub/user/ada/", "https://x.org/"),
        ("https://x.org/hub/hub/home", "https://x.org/hub/"),
        ("https://x.org/a b/@c%20d", "https://x.org/a%20b/@c%20d/"),
        ("http://[::1]:8000", "http://[::1]:8000/"),
        ("https://bücher.example", "https://xn--bcher-kva.example/"),
    ],
)
def test_any_address_of_a_hub_gives_its_base_url(typed, url):
    assert base_url(typed) == url


@pytest.mark.parametrize(
    "typed", ["", "https://", "ftp://x", "https://x:port", "https://a b", "https://u:p@x", "[x"]
)
def test_other_addresses_are_refused(typed):
    with pytest.raises(DevPodError, match="address"):
        base_url(typed)


def test_variables_win_over_a_saved_login_which_wins_over_the_pod(in_pod, monkeypatch):
    assert chosen() == (POD_HUB, "for-pod")
    save()
    assert chosen() == (A, "for-a")
    monkeypatch.setenv("DEVPOD_URL", "b.example")
    assert chosen() == (B, "for-b")
    monkeypatch.setenv("DEVPOD_TOKEN", "given")
    assert chosen() == (B, "given")


def test_a_token_goes_only_to_its_own_hub(in_pod, monkeypatch):
    save()
    monkeypatch.setenv("DEVPOD_URL", "https://c.example")
    with pytest.raises(NotSignedIn, match=r"devpodctl login https://c\.example/"):
        chosen()
    monkeypatch.setenv("DEVPOD_TOKEN", "for-c")
    assert chosen(A) == (A, "for-a")
    with pytest.raises(NotSignedIn):
        chosen("https://d.example/")


def test_saving_keeps_keys_from_later_releases(home):
    path = home / ".config/devpodctl/config.json"
    path.parent.mkdir(parents=True)
    path.write_text('{"version": 1, "theme": "dark"}')
    save()
    assert json.loads(path.read_text())["theme"] == "dark"


def test_a_config_saved_by_a_windows_editor_is_read():
    path = save().path
    with open(path) as file:
        text = file.read()
    with open(path, "wb") as file:
        file.write(codecs.encode(text.replace("\n", "\r\n"), "utf-8-sig"))
    assert chosen() == (A, "for-a")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("{", "line 1"),
        ("[]", "version"),
        ('{"version": 2}', "newer devpodctl"),
        ('{"version": 1, "hubs": {"x": 1}}', "token"),
        ('{"version": 1, "current": ["x"]}', "current"),
        ('{"version": 1, "auto_start": "no"}', "true or false"),
    ],
)
def test_a_damaged_config_is_named_and_left_alone(content, words):
    path = save().path
    with open(path, "w") as file:
        file.write(content)
    error = ctl("config", "--auto-start", code=1).stderr
    assert path in error
    assert words in error
    with open(path) as file:
        assert file.read() == content


@pytest.mark.parametrize(
    ("arguments", "stdin"),
    [(["URL", "--token"], f"{TOKEN}\r\n"), (["--token", "URL"], TOKEN), (["URL", "--token", TOKEN], "")],
)
def test_login_with_a_token_writes_private_files_in_the_config_folder_only(
    hub, home, tmp_path, arguments, stdin
):
    folder = tmp_path / "state"
    arguments = [hub.url if word == "URL" else word for word in arguments]
    done = ctl("login", *arguments, input=stdin, env={"DEVPOD_CONFIG_DIR": str(folder)})
    assert "as ada" in done.stdout
    assert TOKEN not in done.stdout + done.stderr
    assert hub.requests[0].headers["Authorization"] == f"token {TOKEN}"
    assert stat.S_IMODE((folder / "config.json").stat().st_mode) == 0o600
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert json.loads((folder / "config.json").read_text())["version"] == 1
    assert list(home.iterdir()) == []


def test_a_refused_token_replaces_nothing(hub):
    Client.login(hub.url, TOKEN)
    hub.routes["GET me"] = (403, {"status": 403, "message": "Forbidden"})
    assert "did not accept" in ctl("login", "--token", "wrong", code=1).stderr
    assert chosen() == (hub.url, TOKEN)


def test_browser_login_outlasts_a_hub_restart_and_opens_the_page(hub, tmp_path):
    browser = tmp_path / "browser"
    browser.write_text(f'#!/bin/sh\necho "$1" > {tmp_path}/opened\n')
    browser.chmod(0o755)
    code = {
        "device_code": "d",
        "user_code": "AB-CD",
        "verification_url": "/p",
        "interval": 0,
        "expires_in": 60,
    }
    hub.routes["POST login"] = code
    approval = in_turn((503, None), {"state": "approved", "token": TOKEN})
    opened = tmp_path / "opened"
    hub.routes["POST login/token"] = lambda request: (
        approval(request) if opened.exists() else {"state": "pending"}
    )
    assert "AB-CD" in ctl("login", hub.url, env={"BROWSER": str(browser)}).stderr
    assert opened.read_text() == f"{hub.url}p\n"
    assert chosen() == (hub.url, TOKEN)


def test_switching_hubs_moves_ssh_too(hub, home):
    included = home / ".config/devpodctl/ssh_config"
    with ScriptedHub() as other:
        other.routes["GET me"] = ME | {"name": "bo"}
        ctl("login", hub.url, "--token", TOKEN)
        ctl("ssh-config")
        ctl("login", other.url, "--token", "another")
        assert other.url in included.read_text()
        listing = ctl("config", "--hub", f":{hub.port}/", "--json").stdout
        assert json.loads(listing)["hubs"] == [
            {"url": hub.url, "user": "ada", "current": True},
            {"url": other.url, "user": "bo", "current": False},
        ]
        assert TOKEN not in listing
        assert hub.url in included.read_text()
        assert other.url in ctl("config", "--hub", "127.0.0.1", code=1).stderr


def test_logout_keeps_a_token_that_it_could_not_revoke(hub):
    Client.login(hub.url, TOKEN)
    hub.routes["DELETE token"] = (503, None)
    assert "--force" in ctl("logout", code=1).stderr
    assert chosen() == (hub.url, TOKEN)
    assert "still works" in ctl("logout", "--force").stdout
    assert Config().hubs == {}


def test_logout_forgets_a_token_that_has_expired(hub):
    client = Client.login(hub.url, TOKEN)
    hub.routes["DELETE token"] = refusal(403, "not_signed_in")
    client.logout()
    assert Config().hubs == {}
