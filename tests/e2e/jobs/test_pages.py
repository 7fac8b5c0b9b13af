"""The job list, the submit form and a job's page, in Chromium."""

import json
import random
import re
import shlex
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.jobs import finished, job_when, read_job, submit

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"


@pytest.fixture
def visit(sandbox, sign_in, user):
    """Opens one of our pages as the user. A script's error or an injected alert fails the test."""
    page, faults = sign_in(user.name), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda box: box.accept() if box.type == "confirm" else faults.append(box.dismiss()))

    def go(path):
        page.goto(f"{sandbox.url}/hub/devpod/{path}")
        return page

    yield go
    assert faults == []


def opened_job(page):
    page.wait_for_url(re.compile(r"/devpod/jobs/(?!new$)[a-z0-9-]+$"))
    return page.url.rpartition("/")[2]


def log_lines(page):
    return page.locator("#log > div > div").all_text_contents()


def test_the_form_previews_and_submits_two_nodes_whose_logs_follow_until_cancelled(visit, user, sign_in):
    page = visit("")
    page.get_by_role("link", name="New job").click()
    script = 'echo "rank $NODE_RANK of $NNODES got [$1] [$2] $GREETING"; exec sleep 600'
    command = ["sh", "-c", script, "sh", "", "it's $(HOME)"]
    page.get_by_label("Command").fill(shlex.join(command))
    page.get_by_label("GPUs on each node").select_option("h100:1")
    page.get_by_label("Nodes", exact=True).fill("2")
    page.get_by_label("Name", exact=True).fill(MARKUP)
    page.get_by_label("Variables").fill(f"GREETING={MARKUP}")

    page.get_by_role("button", name="Preview").click()
    expect(page.locator("#manifests summary")).to_contain_text(["Job", "NetworkPolicy", "Service"])
    manifests = map(json.loads, page.locator("#manifests pre").all_text_contents())
    assert [each["spec"]["completions"] for each in manifests if each["kind"] == "Job"] == [2]
    assert user.api.get("jobs").json() == []

    page.get_by_role("button", name="Submit").click()
    job_id = opened_job(page)
    assert read_job(user, job_id)["command"] == command
    expect(page.locator("#title")).to_contain_text(MARKUP)
    said = [f"rank {rank} of 2 got [] [it's $(HOME)] {MARKUP}" for rank in (0, 1)]
    for rank, line in enumerate(said):
        expect(page.locator("#log")).to_contain_text(f"[rank {rank}] {line}", timeout=120_000)
    expect(page.locator("#ranks .badge")).to_have_text(["running", "running"])

    page.get_by_label("Rank", exact=True).select_option("1")
    expect(page.locator("#log")).to_contain_text(said[1])
    assert said[0] not in page.locator("#log").text_content()

    admin = sign_in("admin")
    admin.get_by_role("link", name="GPU admin").click()
    expect(admin.locator("#work tr").filter(has_text=job_id)).to_contain_text("2 × h100")
    expect(admin.locator("#summary")).to_contain_text("held")
    assert int(admin.locator("#summary").text_content().split()[0]) >= 2
    admin.goto(page.url)
    expect(admin.locator("#problem")).to_have_text(f"You have no job {job_id}.")

    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("#state")).to_have_text("cancelled", timeout=90_000)
    expect(page.get_by_role("button", name="Cancel")).to_have_count(0)


@pytest.mark.slow
def test_a_failed_job_shows_its_cause_and_attempts_and_runs_again(visit, user):
    job_id = submit(user, f"echo \"try $DEVPOD_ATTEMPT\"; echo '{MARKUP}' >&2; exit 3", retries=1)
    page = visit(f"jobs/{job_id}")
    expect(page.locator("#state")).to_have_text("failed", timeout=120_000)
    expect(page.locator("#verdict")).to_contain_text(read_job(user, job_id)["message"])
    expect(page.locator("#verdict pre")).to_have_text(f"try 2\n{MARKUP}")
    expect(page.locator("#attempts tbody tr")).to_have_count(2)
    expect(page.locator("#log")).to_contain_text("Attempt 2try 2")

    page.get_by_label("Attempt", exact=True).select_option("1")
    expect(page.locator("#log > div > div")).to_have_text(["try 1", MARKUP])
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    assert Path(download.value.path()).read_text() == f"try 1\n{MARKUP}\n"

    page.get_by_role("button", name="Run again").click()
    page.get_by_role("button", name="Run", exact=True).evaluate("run => { run.click(); run.click(); }")
    page.wait_for_url(lambda address: not address.endswith(job_id))
    assert [job["id"] for job in user.api.get("jobs").json()] == [opened_job(page), job_id]


@pytest.mark.slow
def test_a_live_log_resumes_after_a_hub_restart_and_stays_bounded_in_a_flood(visit, user, sandbox):
    script = """
import itertools, os, pathlib, sys, time
for number in itertools.count():
    print("line", number)
    if pathlib.Path(os.environ["DEVPOD_OUTPUT_DIR"], "flood").exists():
        break
    time.sleep(0.1)
for number in range(500_000):
    sys.stdout.write(f"{number:099}\\n")
sys.stdout.write("x" * 5_000_000 + "\\nthe end\\n")
"""
    job_id = submit(user, ["python3", "-c", script])
    job_when(user, job_id, lambda job: job["state"] == "running", "its start")
    page = visit(f"jobs/{job_id}")
    expect(page.locator("#log")).to_contain_text("line 3")
    with sandbox.hub_stopped():
        expect(page.locator("#log-state")).to_have_text("Reconnecting…")
        before = len(log_lines(page))
    expect(page.locator("#log")).to_contain_text(f"line {before + 50}")
    lines = [line for line in log_lines(page)[:-1] if not line.startswith("[devpod]")]
    assert lines == [f"line {number}" for number in range(len(lines))]

    outputs = next(disk for disk in user.api.get("disks").json() if disk["name"] == "outputs")
    (sandbox.claim_path(outputs["claim"]) / job_id / "flood").touch()
    expect(page.locator("#log-ended > div").last).to_have_text("the end", timeout=120_000)
    lines = log_lines(page)
    assert len(lines) <= 5000
    assert sum(map(len, lines)) <= 1_100_000


def test_a_sweep_from_the_form_is_a_table_that_sorts_and_the_list_filters(visit, user):
    other = submit(user, "true", name="warm-up")
    page = visit("jobs/new")
    script = (
        """python3 -c 'print("{\\"loss\\": %s}" % (1000 * {{ lr }}))' > $DEVPOD_OUTPUT_DIR/results.json"""
    )
    page.get_by_label("Command").fill(shlex.join(["sh", "-c", script]))
    page.get_by_label("Sweep").fill("lr=1e-2, 2e-3,0.1")
    page.get_by_role("button", name="Submit").click()
    sweep = opened_job(page)
    expect(page.locator("#trials .badge")).to_have_text(["succeeded"] * 3, timeout=120_000)
    expect(page.locator("#trials th")).to_have_text(["Trial", "lr", "loss", "State", "Ran for"])
    expect(page.locator("#trials td:nth-child(2)")).to_have_text(["1e-2", "2e-3", "0.1"])
    for order in (["2", "10", "100"], ["100", "10", "2"]):
        page.get_by_role("button", name="Sort by loss").click()
        expect(page.locator("#trials td:nth-child(3)")).to_have_text(order)
    page.get_by_role("link", name=f"Job {sweep}-2").click()
    expect(page.locator("#facts")).to_contain_text("lr = 2e-3")

    finished(user, other)
    page.get_by_role("link", name="Jobs", exact=True).click()
    listed = page.locator("#jobs td:first-child")
    expect(listed).to_have_text([sweep, other])
    page.get_by_label("Search").fill("warm")
    expect(listed).to_have_text([other])
    page.reload()
    expect(page.get_by_label("Search")).to_have_value("warm")
    expect(listed).to_have_text([other])
    for label, value in (("State", "failed"), ("GPU type", "h100")):
        page.get_by_label(label).select_option(value)
        expect(page.locator("#jobs")).to_have_text("No job matches.")
        page.get_by_label(label).select_option("")
        expect(listed).to_have_text([other])


def test_the_form_names_the_field_at_fault_and_keeps_what_was_typed(visit, user):
    page = visit("jobs/new")
    page.get_by_text("More options").click()
    for name, value, said in [
        ("command", "echo 'open", "is not closed"),
        ("command", "python a.py &", "ends in &"),
        ("env", "no equals sign", "NAME=VALUE"),
        ("env", "A=1\nA=2", "A is given twice"),
        ("env", "NVIDIA_VISIBLE_DEVICES=all", "NVIDIA_VISIBLE_DEVICES"),
        ("duration", "soon", "soon"),
        ("nodes", "0", "Nodes"),
        ("data", "corpus=claim:not-allowed", "not-allowed"),
        ("tolerations", "dedicated=ops:NoSchedule", "dedicated"),
    ]:
        field = page.locator(f"[name={name}]")
        page.get_by_label("Command").fill("true")
        field.fill(value)
        page.get_by_role("button", name="Submit").click()
        expect(page.locator("#problem")).to_contain_text(said)
        expect(field).to_be_focused()
        expect(field).to_have_value(value)
        field.clear()
    assert user.api.get("jobs").json() == []


def test_submitting_again_after_a_lost_answer_makes_one_job(visit, user):
    page = visit("jobs/new")
    page.get_by_label("Command").fill("true")

    def lose_the_answer(route):
        route.fetch()
        route.abort()

    page.route("**/api/devpod/v1/jobs", lose_the_answer, times=1)
    page.get_by_role("button", name="Submit").click()
    expect(page.locator("#problem")).to_have_text("The hub does not answer.")
    page.get_by_role("button", name="Submit").click()
    job_id = opened_job(page)
    assert [job["id"] for job in user.api.get("jobs").json()] == [job_id]


def test_commands_are_shown_as_a_shell_would_take_them(visit):
    chance = random.Random(4)
    commands = [
        [
            "".join(chance.choices("a -=$'\"\\|;{}é\n", k=chance.randrange(6)))
            for _ in range(chance.randint(1, 4))
        ]
        for _ in range(300)
    ]
    shown = visit("jobs/new").evaluate(
        """async (commands) => commands.map((await import("../static/jobs/parts.js")).joinWords)""", commands
    )
    assert [shlex.split(text) for text in shown] == commands


def test_any_bytes_become_the_same_plain_lines_however_they_are_cut(visit):
    progress = b"".join(b"\r%3d%%|\xe2\x96\x88\xe2\x96\x88|" % (step // 10) for step in range(1001))
    cases = {
        b"\x1b[1;31mred\x1b[0m \x1b]0;title\x07\x1b(Btext\x00\x08\n": ["red text"],
        "naïve 日本語\r\n\r\n\ttab".encode(): ["naïve 日本語", "", "\ttab"],
        b"bad \xff\xfe, cut \xe6\x97": ["bad \ufffd\ufffd, cut \ufffd"],
        progress + b"\r\x1b[K\ndone": ["100%|██|", "done"],
    }
    results = visit("jobs/new").evaluate(
        """async (inputs) => {
            const { LogLines } = await import("../static/jobs/log_lines.js");
            return inputs.map((bytes) => [1, 7, bytes.length].map((size) => {
                const lines = new LogLines();
                for (let at = 0; at < bytes.length; at += size) {
                    lines.add(0, Uint8Array.from(bytes.slice(at, at + size)));
                    lines.add(1, Uint8Array.of(46));
                }
                lines.close();
                return lines.ended.filter(({ rank }) => rank === 0).map(({ text }) => text);
            }));
        }""",
        [list(data) for data in cases],
    )
    assert results == [[lines] * 3 for lines in cases.values()]
