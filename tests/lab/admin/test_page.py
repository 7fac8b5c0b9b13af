"""The admin panel and the board, in Chromium."""

import re
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from tests.support import unique, wait_until
from tests.support.gpu_load import set_load
from tests.support.own_hub import extended_resource, own_hub

MARKUP = "<img src=x onerror=alert(1)>"
ZONE = ZoneInfo("Asia/Kathmandu")
A_PHONE = {"viewport": {"width": 375, "height": 700}, "color_scheme": "dark"}
A_JOB = {"gpu": "h100:4", "command": ["true"], "duration": "1h"}
QUEUE_PAGE = 15


@pytest.fixture(scope="module")
def hub(sandbox):
    vision, leads = (f"{sandbox.github.organization}:{team}" for team in ("vision", "leads"))
    scopes = ["admin-ui", f"read:servers!group={vision}", f"delete:servers!group={vision}"]
    with extended_resource(sandbox, {sandbox.nodes[0]: 4}) as resource, own_hub(sandbox) as hub:
        small = {"cpu_per_gpu": "10m", "memory_per_gpu": "256Mi"}
        settings = {
            "gpu_types": {"h100": {"resource": resource, "counts": [1, 3, 4], **small}},
            "volumes": dict.fromkeys(("data", "cache", "outputs"), False),
            "queue": {"public": True},
            "idle": {"mode": "report", "after": "1s", "sample_every": "1s", "cpu_cores": 4},
        }
        hub.start(
            f"c.DevPod.update({settings})\n"
            f"c.JupyterHub.load_roles = {[{'name': 'lead', 'groups': [leads], 'scopes': scopes}]}\n"
            "c.KubeSpawner.delete_grace_period = 1\n"
        )
        yield hub


@pytest.fixture
def lab(sandbox, hub_user):
    """`member` has 3 GPUs and `stranger` 1. Both wait for all 4, and `stranger` has them booked too."""

    def user(name, *teams):
        sandbox.github.set_teams(login := unique(name), list(teams))
        return hub_user(login)

    member, stranger = user("member", "vision"), user(MARKUP)
    member.api.post("pods", json={"gpu": "h100:3", "duration": "2h"}).raise_for_status()
    stranger.api.post("pods", json={"gpu": "h100:1", "duration": "3h"}).raise_for_status()
    lead, booked_for = user("lead", "leads"), datetime.now(UTC) + timedelta(hours=20)
    wait_until(lambda: all(each.pod()["node"] for each in (member, stranger)), what="the pods' nodes")
    stranger.api.post("jobs", json={**A_JOB, "at": booked_for.isoformat()}).raise_for_status()
    for each in (stranger, member):
        each.job = each.api.post("jobs", json=A_JOB).raise_for_status().json()["id"]
    return SimpleNamespace(member=member, stranger=stranger, lead=lead, booked_for=booked_for)


@pytest.fixture(scope="module")
def signed_in(hub, browser):
    """A page for each login. An injected alert or a script's error is put in its `faults`."""
    pages = {}

    def page_of(login, **options):
        if login not in pages:
            page = pages[login] = hub.open_page(
                browser, login, timezone_id=ZONE.key, locale="en-GB", **options
            )
            page.faults = []
            page.on("pageerror", lambda error: page.faults.append(error))
            page.on("dialog", lambda box: page.faults.append(box.dismiss()))
        return pages[login]

    yield page_of
    for page in pages.values():
        page.close()


@pytest.fixture
def visit(hub, signed_in):
    """A fault, markup made of a user's text or a page wider than the screen fails the test."""
    pages = []

    def open_as(login, path, **options):
        pages.append(page := signed_in(login, **options))
        page.goto(f"{hub.url}/hub/devpod/{path}")
        return page

    yield open_as
    for page in pages:
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert page.locator("main img").count() == 0
        assert page.faults == []
        page.goto("about:blank")


def rows(page, table, user=None):
    return page.locator(f"#{table} tbody tr").filter(has_text=user and user.name)


def running_pod(user):
    wait_until(lambda: user.pod()["state"] == "running", 180, "the pod to start")
    return user.pod()


def refresh(page):
    """What coming back to the tab does."""
    with page.expect_response("**/audit?*"):
        page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def act(place, label, **fields):
    place.get_by_role("button", name=label).click()
    dialog = place.page.get_by_role("dialog")
    for name, value in fields.items():
        dialog.get_by_label(name, exact=True).fill(value)
    place.page.keyboard.press("Enter")
    return dialog


def test_the_board_shows_everyone_who_has_what_and_no_more(lab, visit):
    page = visit(lab.member.name, "board", **A_PHONE)
    expect(page.locator("#summary")).to_contain_text("4 GPUs held, 0 free")
    expect(page.locator("#map .admin-seat bdi")).to_have_text([lab.stranger.name, lab.member.name])
    expect(rows(page, "work")).to_have_count(2)
    booking = re.compile(f"4 × h100, booked, .*{lab.booked_for.astimezone(ZONE):%-H:%M} to")
    expect(page.locator("#timeline").get_by_role("img", name=booking)).to_be_visible()
    expect(rows(page, "queue")).to_have_count(3)
    expect(page.locator("main")).not_to_contain_text(re.compile("idle|working", re.IGNORECASE))
    expect(page.locator("tbody button")).to_have_count(0)


def test_a_group_lead_is_offered_only_what_they_may_do(lab, visit):
    page = visit(lab.lead.name, "admin", **A_PHONE)
    expect(page.locator("#map .admin-seat bdi")).to_have_text([lab.member.name, "another user"])
    expect(rows(page, "work").get_by_role("button")).to_have_text(["Warn", "Extend", "Exempt", "Stop"])
    expect(rows(page, "queue").get_by_role("button")).to_have_text(["To back", "Stop"])
    expect(page.get_by_role("button", name="Cull idle")).to_be_visible()
    expect(page.get_by_role("button", name="Offboard")).to_be_hidden()
    assert lab.stranger.name.removeprefix(MARKUP) not in page.content()

    dialog = act(rows(page, "work"), "Exempt", Reason="A demo")
    expect(dialog.get_by_role("alert")).to_contain_text("People outside your groups are waiting for h100")
    expect(dialog.get_by_label("Reason")).to_have_value("A demo")


def test_sorting_filters_and_pages_are_kept_in_the_address(lab, visit):
    page = visit("admin", "admin?sort=nonsense&work_page=9&hours=-1")
    owners = rows(page, "work").locator("td:first-child")
    expect(owners).to_have_text([lab.member.name, lab.stranger.name])
    page.get_by_role("button", name="GPUs", exact=True).press("Enter")
    expect(owners).to_have_text([lab.stranger.name, lab.member.name])
    expect(page.locator("[aria-sort=ascending] button")).to_be_focused()

    page.locator("#map").get_by_role("button", name=lab.member.name).click()
    expect(owners).to_have_text([lab.member.name])
    page.reload()
    expect(page.get_by_label("Search pods and jobs")).to_have_value(lab.member.name)
    expect(owners).to_have_text([lab.member.name])
    page.get_by_label("Kind").select_option("job")
    expect(page.locator("#work")).to_have_text("No pod or job matches.")

    more = [lab.lead.api.post("jobs", json=A_JOB).json()["id"] for _ in range(QUEUE_PAGE - 2)]
    refresh(page)
    expect(rows(page, "queue")).to_have_count(QUEUE_PAGE)
    page.get_by_role("button", name="Next: page of the queue").click()
    expect(rows(page, "queue")).to_have_count(1)
    for job in more:
        lab.lead.api.post(f"jobs/{job}/cancel").raise_for_status()
    refresh(page)
    expect(rows(page, "queue")).to_have_count(3)
    expect(page.locator("#stale")).to_be_hidden()


def test_a_dialog_and_the_keyboards_place_outlast_a_refresh_and_a_refusal(lab, visit):
    page, end = (
        visit("admin", "admin?sort=left"),
        lambda: datetime.fromisoformat(lab.member.pod()["expires_at"]),
    )
    running_pod(lab.member)
    dialog, extend = (
        page.get_by_role("dialog"),
        rows(page, "work", lab.member).get_by_role("button", name="Extend"),
    )
    before = end()
    extend.press("Enter")
    page.keyboard.press("Control+a")
    page.keyboard.type("a while")
    page.keyboard.press("Tab")
    page.keyboard.type("The deadline ")
    refresh(page)
    page.keyboard.insert_text(MARKUP)
    page.keyboard.press("Enter")
    expect(dialog.get_by_role("alert")).to_contain_text("is not a duration")
    dialog.get_by_label("Add").fill("4h")
    page.keyboard.press("Enter")

    # With more time left than the other, its row moves to the top.
    expect(rows(page, "work").first).to_contain_text(lab.member.name)
    expect(extend).to_be_focused()
    assert end() - before == timedelta(hours=4)
    expect(rows(page, "work").first).to_contain_text(f"{end().astimezone(ZONE):%-H:%M}")
    expect(rows(page, "audit").first).to_contain_text(f"by 4hThe deadline {MARKUP}")


def test_an_admin_warns_reorders_exempts_culls_and_offboards(hub, lab, visit):
    set_load(hub, running_pod(lab.member), 0, memory_mib=2048)
    page = visit("admin", "admin")
    done, member, stranger = (
        page.locator("#done"),
        rows(page, "work", lab.member),
        rows(page, "work", lab.stranger),
    )
    act(stranger, "Warn", Reason="Is this in use?")
    expect(done).to_contain_text(f"Warned about {lab.stranger.name}'s pod default.")
    assert any("Is this in use?" in notice["message"] for notice in lab.stranger.api.get("notices").json())

    waiting = rows(page, "queue").filter(has=page.get_by_role("button", name="To back"))
    last = waiting.last.get_attribute("data-key")
    act(waiting.last, "To front", Reason="A class")
    expect(waiting.first).to_contain_text(re.compile(f"^1.*{last}moved to the front"))
    expect(waiting.first.get_by_role("button", name="Undo move")).to_be_focused()

    # The other pod has no driver for its probe to read yet.
    expect(page.locator("#summary")).to_contain_text("4 GPUs held (3 idle, 1 unknown)")
    expect(page.locator("#map .admin-idle")).to_contain_text("3 GPUs, idle")
    expect(page.locator("#map .admin-unknown")).to_have_accessible_name(re.compile("1 GPU, unknown"))
    expect(member.get_by_role("img")).to_have_accessible_name("GPU use: mean 0%, peak 0%")
    set_load(hub, running_pod(lab.stranger), 0)
    act(stranger, "Exempt", For="2h", Reason="A demo")
    expect(stranger).to_contain_text("exempt until")

    # The preview is made once, and the member's pod may have started only now.
    admin, cull = hub.user("admin"), {"idle_for": "1s", "dry_run": True}
    wait_until(lambda: admin.api.post("admin/cull", json=cull).json()["gpus"], what="a second of idleness")
    dialog, preview = page.get_by_role("dialog"), page.locator("#cull-preview")
    page.get_by_role("button", name="Cull idle").click()
    dialog.get_by_label("Idle for at least").fill("1h")
    expect(preview).to_have_text("No pod has been idle that long.")
    expect(dialog.get_by_role("button", name="Stop")).to_be_disabled()
    dialog.get_by_label("Idle for at least").fill("1s")
    expect(preview).to_contain_text(re.compile(f"Stopping 1 pod gives back 3 × h100.*{lab.member.name}"))
    assert lab.member.pod()["state"] == "running"
    dialog.get_by_label("Reason").fill("Others are waiting")
    dialog.get_by_role("button", name="Stop 1 pod").click()
    expect(done).to_contain_text("Stopped 1 idle pod, which gives back 3 × h100.")

    dialog = act(page.locator("main"), "Offboard", User="nobody", Reason="They have left")
    expect(dialog.get_by_role("alert")).to_contain_text("There is no user")
    dialog.get_by_label("User", exact=True).fill(lab.stranger.name)
    page.keyboard.press("Enter")
    expect(done).to_contain_text(re.compile(f"Offboarded {re.escape(lab.stranger.name)}: .*1 pod, 2 jobs"))
    expect(stranger.or_(member.filter(has_text="pod default"))).to_have_count(0)
    assert lab.stranger.api.get("pods").json()["reason"] == "not_signed_in"
    # A row goes when its GPUs are free, which can be before the end is recorded.
    stopped = wait_until(lambda: (pod := lab.member.pod())["state"] == "stopped" and pod, what="the stop")
    assert "Others are waiting" in stopped["message"]

    act(page.locator("main"), "Block…", User=lab.member.name, Reason="A lost laptop")
    blocked = rows(page, "blocked-users").filter(has_text=lab.member.name)
    expect(blocked).to_contain_text("A lost laptop")
    act(blocked, "Unblock", Reason="It was found")
    expect(blocked).to_have_count(0)
    assert lab.member.api.get("me").is_success


def test_a_sweep_is_moved_and_stopped_from_any_of_its_trials(lab, visit):
    page, in_the_way = visit("admin", "admin"), lab.booked_for + timedelta(hours=2)
    asked = {"command": "true {{ seed }}", "gpu": "h100:4", "duration": "1d", "sweep": {"seed": "1-3"}}
    lab.member.api.post("jobs", json={**A_JOB, "at": in_the_way.isoformat()}).raise_for_status()
    sweep = lab.member.api.post("jobs", json=asked).raise_for_status().json()["id"]
    trials = rows(page, "queue").filter(has_text=sweep)
    act(trials.first, "To back", Reason="Later")
    expect(trials.filter(has_text="moved to the back")).to_have_count(3)
    act(trials.last, "Undo move", Reason="Now")
    expect(trials.filter(has_text="moved")).to_have_count(0)
    act(trials.first, "Stop all", Reason="Too many")
    expect(trials).to_have_count(0)
