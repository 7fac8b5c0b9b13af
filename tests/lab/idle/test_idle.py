"""Idle culling, end to end. Each case is a pod of one user, and all live side by side through the same phases."""

import json
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from types import SimpleNamespace

import pytest

from tests.agent.remote import Jupyter, Terminal, open_ssh
from tests.support import wait_until
from tests.support.gpu_load import load_script, set_load
from tests.support.jobs import read_job, submit
from tests.support.own_hub import extended_resource, own_hub
from tests.support.webhook import SECRET, webhook_server

AFTER, WARNING = 9, 5
ONLY_A_HOME = dict.fromkeys(("data", "cache", "outputs"), False)
# Each pod at work, and the signs by which the hub may say so.
WORKING = {"gpu": "GPU", "cpu": "CPU", "cell": "kernel", "typing": "terminal|SSH", "transfer": "transfer|SSH"}
FORGOTTEN = ["tab", "keepalive", "memory"]
PODS = [*WORKING, *FORGOTTEN, "failing", "exempt"]
REAL_JUPYTER = """
def real_jupyter(spawner):
    if spawner.name in ("cell", "tab"):
        spawner.cmd = ["jupyterhub-singleuser"]
c.Spawner.pre_spawn_hook = real_jupyter
"""


class Lab:
    def __init__(self, hub, hook):
        self.hub, self.hook = hub, hook
        self.user, self.admin = hub.user(), hub.user("admin")

    def pods(self):
        return {pod["name"]: pod for pod in self.user.api.get("pods").json()}

    def activity(self, name):
        return self.user.pod(name)["activity"] or {"state": None, "stops_at": None, "detail": ""}

    def notices(self, kind, name):
        """Oldest first."""
        everything = self.user.api.get("notices", params={"limit": 1000}).json()[::-1]
        return [each for each in everything if each["kind"] == kind and name in (each["pod"], each["job"])]

    def times(self, kind, name):
        return [seconds(each["at"]) for each in self.notices(kind, name)]

    def as_admin(self, name, action, **body):
        path = f"admin/users/{self.user.name}/pods/{name}/{action}"
        self.admin.api.post(path, json={"reason": "A test.", **body}).raise_for_status()

    def await_stopped(self, *names):
        def still_there():
            return [pod for name, pod in self.pods().items() if name in names and pod["state"] != "stopped"]

        with suppress(AssertionError):
            wait_until(lambda: not still_there(), 120)
        assert still_there() == []
        wait_until(lambda: all(self.notices("culled", name) for name in names), what="the notices")

    def check_culled(self, name, last_use):
        pod, warned, [culled] = (
            self.user.pod(name),
            self.times("idle_warning", name),
            self.times("culled", name),
        )
        assert (pod["state"], pod["reason"]) == ("stopped", "idle")
        assert "with nobody using it and nothing computing" in pod["message"]
        assert culled - last_use >= AFTER
        assert last_use < warned[-1] <= culled - WARNING


def seconds(timestamp):
    return datetime.fromisoformat(timestamp).timestamp()


@contextmanager
def again_and_again(action):
    enough = threading.Event()

    def repeat():
        while not enough.wait(0.5):
            action()

    with ThreadPoolExecutor(1) as thread:
        repeating = thread.submit(repeat)
        try:
            yield
        finally:
            enough.set()
        repeating.result()


@contextmanager
def kernel_of(jupyter):
    kernel = jupyter.request("POST", "api/kernels").raise_for_status().json()["id"]
    with jupyter._websocket(f"api/kernels/{kernel}/channels") as channels:
        channels.close_timeout = 0.5  # its pod may be gone
        yield channels


def send(channels, kind, **content):
    header = {"msg_id": kind, "msg_type": kind, "session": "test", "version": "5.3"}
    message = {"header": header, "parent_header": {}, "metadata": {}, "channel": "shell", "content": content}
    channels.send(json.dumps(message))


@pytest.fixture(scope="module")
def lab(sandbox):
    with (
        extended_resource(sandbox, dict.fromkeys(sandbox.nodes, 8)) as resource,
        own_hub(sandbox) as hub,
        ExitStack() as stack,
    ):
        with sandbox.network():
            hook = stack.enter_context(webhook_server())
        hook.next_statuses = [503]
        settings = {
            "gpu_types": {"h100": {"resource": resource, "cpu_per_gpu": "50m", "memory_per_gpu": "512Mi"}},
            "volumes": ONLY_A_HOME,
            "idle": {"after": f"{AFTER}s", "warning": f"{WARNING}s", "sample_every": "1s", "cpu_cores": 0.1},
            "leases": {"warnings": ["1h"]},
            "webhook_url": hook.url,
        }
        hub.start(f"c.DevPod.update({settings})\n{REAL_JUPYTER}")
        lab = Lab(hub, hook)
        for name in PODS:
            duration = "30m" if name == "exempt" else None
            lab.user.api.post(
                "pods", json={"name": name, "gpu": "h100", "duration": duration}
            ).raise_for_status()
        wait_until(lambda: [pod["state"] for pod in lab.pods().values()] == ["running"] * len(PODS), 240)
        yield lab


@pytest.fixture(scope="module")
def at_work(lab):
    """No pod has a GPU driver, and so none is known to be idle, until all the work has begun."""
    hub, user, pods = lab.hub, lab.user, lab.pods()
    token = hub.run_in(pods["memory"], "printenv JUPYTERHUB_API_TOKEN").strip()
    assert user.ssh_config
    with ExitStack() as left_open, ExitStack() as work, ThreadPoolExecutor(len(PODS)) as threads:
        cell, tab = threads.map(lambda name: Jupyter(hub, user, pods[name]), ["cell", "tab"])
        silent = left_open.enter_context(Terminal(user, "devpod-keepalive"))
        left_open.enter_context(
            open_ssh(user, None, "-N", "-oServerAliveInterval=1", host="devpod-keepalive")
        )
        terminal = work.enter_context(Terminal(user, "devpod-typing"))
        upload = work.enter_context(open_ssh(user, "cat >/dev/null", host="devpod-transfer"))
        work.enter_context(again_and_again(lambda: terminal.type("#")))
        work.enter_context(again_and_again(lambda: upload.stdin.write("data" * 2000 + "\n")))
        hub.run_in(pods["cpu"], "nohup sh -c 'until [ -e /tmp/done ]; do :; done' >/dev/null 2>&1 &")
        hub.run_in(pods["memory"], "echo thesis >~/thesis")

        websocket, polls = left_open.enter_context(kernel_of(tab)), []
        with kernel_of(cell) as closed_tab:
            code = "import os, time\nwhile not os.path.exists('/tmp/done'): time.sleep(0.2)"
            send(closed_tab, "execute_request", code=code, silent=False)
            while json.loads(closed_tab.recv(timeout=120))["msg_type"] != "execute_input":
                pass

        def poll_as_a_tab():
            with suppress(Exception):  # the pod goes
                for path in ("kernels", "sessions", "terminals", "contents?content=1"):
                    tab.request("GET", f"api/{path}").raise_for_status()
                send(websocket, "kernel_info_request")
                polls.append(time.time())

        left_open.enter_context(again_and_again(poll_as_a_tab))
        lab.as_admin("exempt", "exempt", duration="1h")
        began = time.time()
        set_load(hub, pods["failing"], "fail")
        loads = {"gpu": [90], "memory": [0, 70_000]}
        list(threads.map(lambda name: set_load(hub, pods[name], *loads[name]), loads))
        yield SimpleNamespace(pods=pods, token=token, began=began, polls=polls, silent=silent, work=work)


@pytest.fixture(scope="module")
def kept(lab, at_work):
    """With the pod's own token, as `devpodctl keep` in its terminal has."""

    def warned_with_its_memory():
        now = lab.activity("memory")
        return now["stops_at"] and now["gpu_memory_bytes"] and now

    warned = wait_until(warned_with_its_memory, 120, "the warning")
    at = time.time()
    answer = lab.user.api.post("pods/memory/keep", headers={"Authorization": f"token {at_work.token}"})
    return SimpleNamespace(warned=warned, at=at, answer=answer)


@pytest.fixture(scope="module")
def job(lab, kept):
    """It comes after the keep, since a slow submit would outlast the warning."""
    return submit(lab.user, f"{load_script(0)}; sleep 600", gpu="h100", duration="30m")


@pytest.fixture(scope="module")
def past_the_limit(lab, at_work, kept, job):
    """The pods at work, once one that was idle all along has been so for longer than the limit."""
    lab.await_stopped(*FORGOTTEN)
    seen = {}

    # With a sample each second, one late sample shows a pod as idle for a moment.
    def all_are_shown_at_work():
        seen.update({name: pod for name, pod in lab.pods().items() if not is_at_work(seen.get(name))})
        return all(is_at_work(seen[name]) for name in WORKING)

    with suppress(AssertionError):  # the tests say which is not
        wait_until(all_are_shown_at_work, 30)
    return seen


def is_at_work(pod):
    activity = pod and pod["name"] in WORKING and pod["activity"]
    return activity and activity["state"] == "active" and re.search(WORKING[pod["name"]], activity["detail"])


@pytest.fixture(scope="module")
def work_ended(lab, at_work, past_the_limit):
    ended = time.time() - 1  # the last key and the last bytes went up to half a second ago
    at_work.work.close()
    set_load(lab.hub, at_work.pods["gpu"], 0)
    for name in ("cpu", "cell"):
        lab.hub.run_in(at_work.pods[name], "touch /tmp/done")
    lab.await_stopped(*WORKING)
    return ended


@pytest.fixture(scope="module")
def warned_twice(lab, job, work_ended):
    """Each end is put just past the warning's hour, which gives a warning however long the start took."""

    def extend_and_await_the_warning(kind, name, count):
        end = seconds(lab.user.api.get(f"{kind}/{name}").json()["expires_at"])
        by = f"{int(time.time() + 3600 - end) + 2}s"
        lab.user.api.post(f"{kind}/{name}/extend", json={"by": by}).raise_for_status()
        wait_until(lambda: len(lab.notices("lease_ending", name)) >= count, what=f"the warning of {name}")

    extend_and_await_the_warning("pods", "exempt", 2)  # a pod with less than the hour is warned at its start
    extend_and_await_the_warning("jobs", job, 1)
    extend_and_await_the_warning("jobs", job, 2)


@pytest.fixture(scope="module")
def outage(lab, at_work, work_ended, warned_twice):
    """The probe that failed recovers, its pod is warned, and the hub then crashes."""
    before = SimpleNamespace(failing=lab.activity("failing"), warnings=lab.times("idle_warning", "failing"))
    set_load(lab.hub, at_work.pods["failing"], 0)
    wait_until(lambda: lab.activity("failing")["stops_at"], 120, "the warning")
    before.exempt = lab.activity("exempt")
    lab.hub.crash()
    before.crashed_at = time.time()
    lab.hub.start()
    before.back_at = time.time()
    return before


@pytest.mark.parametrize(("name", "sign"), WORKING.items())
def test_work_keeps_a_pod_past_the_limit_with_the_browser_closed(past_the_limit, name, sign):
    pod = past_the_limit[name]
    assert (pod["state"], pod["activity"]["state"]) == ("running", "active")
    assert any(word in pod["activity"]["detail"] for word in sign.split("|"))


def test_a_tab_that_polls_and_holds_a_kernels_websocket_is_culled(lab, at_work, past_the_limit):
    lab.check_culled("tab", at_work.began)
    [warned], [culled] = lab.times("idle_warning", "tab"), lab.times("culled", "tab")
    assert any(warned < poll < culled for poll in at_work.polls)


def test_ssh_keepalives_are_no_work_and_the_terminal_is_warned(lab, at_work, past_the_limit):
    lab.check_culled("keepalive", at_work.began)
    at_work.silent.expect(rf"will be stopped in {WARNING}s\. .*devpodctl keep keepalive")


def test_memory_held_at_no_use_is_idle_and_keep_starts_the_clock_again(lab, kept, past_the_limit):
    assert (kept.warned["gpu_percent"], kept.warned["gpu_memory_bytes"]) == (0, 70_000 * 2**20)
    after = kept.answer.raise_for_status().json()["activity"]
    assert (after["state"], after["stops_at"], after["detail"]) == ("active", None, "Its user kept it.")
    lab.check_culled("memory", kept.at)
    assert lab.hub.run_in(lab.user.up(None, "memory"), "cat ~/thesis") == "thesis\n"
    lab.user.down("memory")


def test_another_user_neither_keeps_the_pod_nor_reads_its_notices(lab, past_the_limit):
    assert lab.admin.api.post("pods/exempt/keep").json()["reason"] == "no_such_pod"
    assert lab.admin.api.get("notices").json() == []
    assert lab.user.api.post("pods/tab/keep").json()["reason"] == "pod_stopped"


@pytest.mark.parametrize("name", WORKING)
def test_the_clock_starts_when_the_work_ends(lab, work_ended, name):
    lab.check_culled(name, work_ended)


def test_a_failing_probe_is_shown_as_unknown_and_never_warned(outage):
    assert (outage.failing["state"], outage.warnings) == ("unknown", [])
    assert "nvidia-smi" in outage.failing["detail"]


def test_time_with_the_hub_down_does_not_count_and_the_warning_is_given_again(lab, outage):
    wait_until(lambda: lab.activity("exempt")["state"] == "idle")
    lost = seconds(lab.activity("exempt")["idle_since"]) - seconds(outage.exempt["idle_since"])
    assert lost >= outage.back_at - outage.crashed_at - 1
    assert seconds(lab.activity("exempt")["idle_since"]) < outage.crashed_at, "it forgot the time before"
    lab.await_stopped("failing")
    first, second = lab.times("idle_warning", "failing")
    assert first < outage.crashed_at < second <= lab.times("culled", "failing")[0] - WARNING


def test_an_exemption_and_the_history_survive_a_restart(lab, outage):
    now = wait_until(lambda: (now := lab.activity("exempt"))["state"] == "idle" and now)
    assert now["exempt_until"] == outage.exempt["exempt_until"] is not None
    assert now["history"].count(0) >= outage.exempt["history"].count(0) > 2
    assert lab.notices("idle_warning", "exempt") == []


def test_an_idle_job_is_shown_and_charged_but_never_culled(lab, job, outage):
    def job_is_idle():
        [row] = lab.admin.api.get("admin/work", params={"kind": "job"}).json()["items"]
        return row["activity"] and row["activity"]["state"] == "idle" and row["activity"]

    assert time.time() - seconds(wait_until(job_is_idle)["idle_since"]) > AFTER
    assert (read_job(lab.user, job)["state"], lab.notices("idle_warning", job)) == ("running", [])
    [usage] = lab.user.api.get("usage").json()["rows"]
    assert len(PODS) * AFTER / 3600 < usage["idle_gpu_hours"] < usage["gpu_hours"]


def test_each_lease_warning_comes_once_though_the_hub_restarts(lab, job, outage):
    for name in ("exempt", job):
        notices = lab.notices("lease_ending", name)
        assert len(notices) == 2
        assert f"`devpodctl extend {name} --by 1h`" in notices[0]["message"]


def test_the_webhook_gets_the_notices_as_text_and_its_url_is_never_logged(lab, outage):
    lab.as_admin("exempt", "warn", reason="<!channel> & all")
    wait_until(lambda: any("&lt;!channel&gt; &amp; all" in line for line in lab.hook.lines))
    for name, kind in (("exempt", "lease_ending"), ("tab", "idle_warning"), ("tab", "culled")):
        assert f"{lab.user.name}, pod {name}: {lab.notices(kind, name)[0]['message']}" in lab.hook.lines
    assert SECRET not in lab.hub.log.read_text()


@pytest.fixture
def reporting_lab(sandbox):
    with own_hub(sandbox) as hub:
        idle = {"mode": "report", "after": "2s", "warning": "1s", "sample_every": "1s", "cpu_cores": 4}
        hub.start(f"c.DevPod.idle = {idle}\nc.DevPod.volumes = {ONLY_A_HOME}")
        yield Lab(hub, None)


@pytest.mark.slow
def test_report_mode_only_reports_once_an_exemption_has_run_out(reporting_lab):
    lab = reporting_lab
    lab.user.up(name="exempt")
    lab.as_admin("exempt", "exempt", duration="1s")

    wait_until(lambda: lab.activity("exempt").get("exempt_until", "unknown") is None, what="its end")
    wait_until(lambda: "It would be stopped" in lab.activity("exempt")["detail"])
    assert lab.activity("exempt")["stops_at"] is None
    wait_until(lambda: "It would be stopped, but idle.mode is report" in lab.hub.log.read_text())
    assert (lab.user.pod("exempt")["state"], lab.notices("idle_warning", "exempt")) == ("running", [])
