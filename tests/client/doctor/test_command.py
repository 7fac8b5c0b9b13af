"""The doctor against what a real hub will not do on demand. The rest is in tests/lab."""

import json

from tests.client.scripted import ME, TOKEN, chunked, ctl, refusal

FINDING = {"check": "rbac", "status": "warning", "reason": "r", "message": "a\x1b[2Jb", "fix": "c\nd"}


def reasons(*arguments, code=1):
    found = json.loads(ctl("doctor", "--json", *arguments, code=code).stdout)
    return {(each["check"], each["reason"]) for each in found if each["status"] not in ("ok", "skipped")}


def as_admin(hub, **me):
    def read_me(request):
        return (
            ME | {"admin": True} | me if request.headers["Authorization"] else refusal(403, "not_signed_in")
        )

    hub.routes |= {"GET me": read_me, "POST admin/doctor": [FINDING]}


def test_with_nothing_set_up_it_says_how_to_begin_and_writes_nothing(home):
    shown = ctl("doctor", code=1).stdout
    assert "Fix: Run: devpodctl login URL" in shown
    assert shown.endswith("1 fault. 2 not checked.\n")
    assert reasons("not an address") == {("hub", "bad_url")}
    assert not list(home.iterdir())


def test_a_portal_that_answers_everything_is_no_hub_and_gets_no_token(signed_in):
    assert reasons() == {("hub", "not_a_hub")}
    assert TOKEN not in str([request.headers.items() for request in signed_in.requests])


def test_another_version_is_named_and_the_hubs_text_cannot_command_the_terminal(signed_in):
    as_admin(signed_in, version="9.9.9")
    shown = ctl("doctor", code=1).stdout
    assert "the hub is 9.9.9" in shown
    assert "a\\x1b[2Jb" in shown
    assert "Fix: c\\nd" in shown


def test_probes_that_are_cut_short_are_a_fault_and_earlier_findings_stay(signed_in):
    as_admin(signed_in)
    record = json.dumps({"finding": FINDING | {"check": "gpu_probe"}}).encode()
    signed_in.routes["POST admin/doctor/probes"] = chunked(b"{}\n", record[:9], record[9:] + b"\n")
    assert {("rbac", "r"), ("gpu_probe", "r"), ("cluster", "unreachable")} <= reasons("--deep")


def test_an_admin_login_that_has_ended_is_named(hub, home):
    as_admin(hub)
    hub.routes["POST admin/doctor"] = refusal(403, "not_signed_in")
    saved = {
        "version": 1,
        "current": hub.url,
        "hubs": {hub.url: {"user": "ada", "token": "a", "admin_token": "b"}},
    }
    (home / ".config/devpodctl").mkdir(parents=True)
    (home / ".config/devpodctl/config.json").write_text(json.dumps(saved))
    assert f"devpodctl login --admin {hub.url}" in ctl("doctor", code=1).stdout
    assert hub.seen("POST admin/doctor")[0].headers["Authorization"] == "token b"
