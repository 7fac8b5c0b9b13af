"""Mending a job, a sweep or a pipeline from its page, and getting at its outputs, in Chromium."""

import tarfile
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.e2e.jobs.test_pages import MARKUP, opened_job, visit  # noqa: F401
from tests.support.jobs import finished, has_said, read_job, submit

SCRIPT = 'cd "$DEVPOD_OUTPUT_DIR"\nmkdir -p eval\necho "$NOTE" >> eval/report.html\ntest -z "$BROKEN"'


def press(page, name, role="button"):
    page.get_by_role(role, name=name).first.click()


def next_job(page, earlier):
    page.wait_for_url(lambda address: earlier not in address)
    return opened_job(page)


def saved(page, name):
    with page.expect_download() as download:
        press(page, name)
    return download.value.suggested_filename, Path(download.value.path())


def test_a_failed_job_is_edited_and_resumed_and_its_outputs_are_browsed(visit, user):  # noqa: F811
    env = {"BROKEN": "1", "NOTE": MARKUP, "ODD": ' it\'s\n\\n "two" '}
    asked = {"command": SCRIPT, "env": env, "memory": "256Mi", "workdir": "/workspace", "duration": "1h"}
    first = user.api.post("jobs", json=asked).raise_for_status().json()["id"]
    page = visit(f"jobs/{first}")
    expect(page.locator("#state")).to_have_text("failed", timeout=120_000)
    for fact in (SCRIPT, "BROKEN=1", "256Mi", "/workspace"):
        assert fact in page.locator("#facts").inner_text()

    press(page, "Edit and send again", "link")
    expect(page.get_by_label("Command")).to_have_value(SCRIPT)
    variables = page.get_by_label("Variables")
    variables.fill(variables.input_value().replace("BROKEN=1\n", ""))
    page.get_by_label("Memory", exact=True).clear()
    page.get_by_label("Requeues").fill("2")
    page.get_by_label("Resume").check()
    press(page, "Submit")
    second = next_job(page, first)
    before, after = (user.api.get(f"jobs/{each}/request").json() for each in (first, second))
    del before["env"]["BROKEN"], before["memory"]
    assert after == before | {"requeues": 2}
    expect(page.locator("#state")).to_have_text("succeeded", timeout=120_000)

    press(page, "Browse")
    expect(page.locator("#outputs .job-open")).to_have_text(["eval/", "logs/"], timeout=120_000)
    press(page, "eval/")
    page.get_by_role("button", name="report.html", exact=True).click()
    expect(page.locator("#outputs-viewer pre")).to_have_text(f"{MARKUP}\n" * 2)
    name, file = saved(page, "Download: report.html")
    assert (name, file.read_text()) == ("report.html", f"{MARKUP}\n" * 2)
    with tarfile.open(saved(page, "Download all")[1]) as tar:
        assert f"{first}/eval/report.html" in tar.getnames()

    press(page, "Delete outputs")
    expect(page.get_by_role("dialog")).to_contain_text(f"It also holds outputs of {first}")
    page.get_by_label("to confirm").fill(second)
    page.get_by_role("button", name="Delete", exact=True).click()
    expect(page.locator("#outputs-state")).to_have_text(f"Deleted /outputs/{first}.")
    press(page, "Browse")
    expect(page.locator("#outputs-problem")).to_contain_text("There is no output folder")


@pytest.mark.slow
def test_a_pipeline_is_drawn_and_goes_on_from_its_edited_step(visit, user):  # noqa: F811
    steps = [
        {"name": "prepare", "command": "true"},
        {"name": "train", "command": "false {{ prepare.output_dir }}"},
        {"name": "report", "command": "true", "after": ["prepare", "train"]},
    ]
    first = user.api.post("pipelines", json={"steps": steps}).raise_for_status().json()["id"]
    page = visit(f"jobs/{first}")
    expect(page.locator("#state")).to_have_text("failed", timeout=120_000)
    expect(page.locator("#steps .badge")).to_have_text(["succeeded", "failed", "cancelled"])
    expect(page.locator("#steps-lines path")).to_have_count(3)
    press(page, "Edit and send again", "link")
    expect(page.get_by_label("Command")).to_have_value("false '{{ prepare.output_dir }}'")
    page.get_by_label("Command").fill("test -d {{ prepare.output_dir }}")
    press(page, "Submit")
    second = opened_job(page)
    expect(page.locator("[data-step=prepare]")).to_contain_text("Reused")
    expect(page.locator("#steps .badge")).to_have_text(["succeeded"] * 3, timeout=120_000)

    press(page, "Add a job after it", "link")
    page.get_by_label("Command").fill("true")
    page.get_by_label("GPUs on each node").select_option("h100:1")
    page.get_by_label("Launcher").select_option("torchrun")
    press(page, "Jobs", "link")
    page.wait_for_url("**/devpod/jobs")
    page.go_back()
    expect(page.get_by_label("GPUs on each node")).to_have_value("h100:1")
    expect(page.get_by_label("Launcher")).to_have_value("torchrun")
    page.get_by_label("GPUs on each node").select_option("")
    page.get_by_label("Launcher").select_option("plain")
    press(page, "Submit")
    assert read_job(user, next_job(page, second))["after"] == [second]


@pytest.mark.slow
def test_a_cancelled_trial_spares_its_sweep_and_a_cancelled_sweep_is_stopping(visit, user):  # noqa: F811
    script = """test {{ n }} = 1 && exit; trap "" TERM; echo up
        until test -e /workspace/{{ job_id }}; do sleep 0.2; done; exit 1"""
    first = submit(user, script, sweep={"n": "1-2"}, grace="10m")
    page = visit(f"jobs/{first}-2")
    has_said(user, f"{first}-2", "up")
    press(page, "Run again")
    expect(page.get_by_role("dialog")).to_contain_text("this sends a second copy")
    press(page, "Close")
    told = user.api.post(f"jobs/{first}-2/rerun?notices=first", json={}).json()
    assert "had not ended" in told["warnings"][0]
    expect(page.get_by_role("button", name="Extend")).to_be_visible()
    press(page, "Cancel")
    expect(page.locator("#state")).to_have_text("stopping")
    expect(page.get_by_role("button", name="Extend")).to_have_count(0)
    submit(user, f"touch /workspace/{first}-2")
    ended = finished(user, first)
    assert (ended["state"], ended["message"]) == ("succeeded", "You cancelled 1 of 2 trials.")

    press(page, f"Job {first}", "link")
    page.wait_for_url(f"**/{first}")
    press(page, "Run again")
    page.get_by_role("button", name="Run", exact=True).click()
    second = next_job(page, first)
    expect(page.locator("#trials td:nth-child(2)")).to_have_text(["2"])
    has_said(user, f"{second}-2", "up")
    press(page, "Cancel")
    expect(page.locator("#state, #trials .badge")).to_have_text(["stopping"] * 2)
    submit(user, f"touch /workspace/{second}-2")
    assert finished(user, second)["state"] == "cancelled"
