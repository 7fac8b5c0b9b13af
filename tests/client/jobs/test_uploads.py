"""A snapshot on its way to a real files server, past cuts and, as root, past real nginx and Traefik."""

import random
import threading
from contextlib import ExitStack

import pytest
import trustme

from devpod_spawner.agent.common.code_store import CodeStore
from devpod_spawner.client import DevPodError
from devpod_spawner.client.config import Login
from devpod_spawner.client.jobs.code_snapshot import freeze
from devpod_spawner.client.jobs.files_pod import FilesPod
from devpod_spawner.client.jobs.uploading import missing
from devpod_spawner.client.transport.hub import Hub
from sandbox.services.fronts import running_front
from tests.agent.conftest import new_pod  # noqa: F401
from tests.agent.local_pod import sign
from tests.client.jobs.test_code_snapshots import write
from tests.support import wait_until
from tests.support.free_ports import free_ports
from tests.support.link import Link

MIB = 2**20


class Site:
    """A files server, and a hub that gives tickets for the way to it."""

    def __init__(self, pod, hub, folder, stack):
        self._pod, self._hub, self._folder, self._stack = pod, hub, folder, stack
        self.snapshots, self._ca = pod.home / "snapshots", None
        pod.environment |= {"DEVPOD_OUTPUTS": str(pod.home), "DEVPOD_SNAPSHOTS": str(self.snapshots)}
        pod.serve("files")
        self.link = stack.enter_context(Link(pod.agent_port))
        self.url = f"http://localhost:{self.link.port}/"
        hub.routes["POST files"] = lambda _: {"url": self.url, "ticket": sign(pod.hub_key, use="files")}

    def put_behind(self, kind, **limits):
        ca, certificate, [port] = trustme.CA(), self._folder / "tls.pem", free_ports(1)
        ca.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(certificate)
        self._ca = str(self._folder / "ca.pem")
        ca.cert_pem.write_to_path(self._ca)
        self.link.target_port, self.url = port, self.url.replace("http:", "https:")
        return self._stack.enter_context(
            running_front(kind, port, self._pod.agent_port, "localhost", certificate, **limits)
        )

    def upload(self, size, on_progress=lambda stage: None):
        (code := self._folder / "code").mkdir(exist_ok=True)
        (code / "weights").write_bytes(random.Random(0).randbytes(size))
        with freeze(code) as snapshot:
            digest, new = FilesPod(Hub(Login(self._hub.url, "token", self._ca)), on_progress).upload(snapshot)
            snapshot.tar.seek(0)
            assert b"".join(CodeStore(self.snapshots).read(digest)) == snapshot.tar.read()
        assert not list(self.snapshots.glob(".*"))
        return new


@pytest.fixture
def site(new_pod, hub, tmp_path):  # noqa: F811
    with ExitStack() as stack:
        yield Site(new_pod(), hub, tmp_path, stack)


def test_gaps():
    assert missing([(0, 0)], 10) == [(0, 10)]
    assert missing([(6, 8), (0, 2), (1, 3), (12, 20)], 10) == [(3, 6), (8, 10)]
    assert missing([(0, 10)], 10) == []


def test_an_edit_sends_and_stores_a_sliver_of_the_folder(site, tmp_path):
    chance = random.Random(1)
    write(tmp_path / "code", {f"{each // 50}/{each}.py": chance.randbytes(10_000) for each in range(500)})
    assert site.upload(3 * MIB) > 7 * MIB
    write(tmp_path / "code", {"3/170.py": "edited"})
    site.link.cut_after()
    new = site.upload(3 * MIB)
    assert 0 < new < site.link.sent < MIB
    site.link.cut_after()
    assert (site.upload(3 * MIB), site.link.sent < 10_000) == (0, True)


def test_what_arrived_before_a_cut_or_ctrl_c_is_not_sent_again(site):
    def interrupt(stage):
        if "\t" in stage and site.link.sent > 3 * MIB:
            raise KeyboardInterrupt

    site.link.cut_after(MIB, 2 * MIB)
    earlier_threads = set(threading.enumerate())
    with pytest.raises(KeyboardInterrupt):
        site.upload(12 * MIB, interrupt)
    # Ctrl-C waits for no part that is on its way, and the next upload would send such a one too.
    wait_until(lambda: not any("_work" in each.name for each in set(threading.enumerate()) - earlier_threads))
    site.upload(12 * MIB)
    assert site.link.cuts == 2
    assert site.link.sent < 18 * MIB


@pytest.mark.root
@pytest.mark.parametrize("kind", ["nginx", "traefik"])
def test_an_upload_passes_a_front_as_it_comes_and_outlasts_a_cut(site, kind):
    log = site.put_behind(kind)
    site.link.cut_after(12 * MIB)
    assert site.upload(16 * MIB)
    assert site.link.cuts == 1
    assert site.link.sent < 21 * MIB
    assert "too large" not in log.read_text()


@pytest.mark.root
def test_parts_shrink_to_a_lower_limit(site):
    site.put_behind("nginx", body_size="100k")
    assert site.upload(MIB)


@pytest.mark.root
def test_a_front_that_takes_next_to_nothing_is_named(site):
    site.put_behind("nginx", body_size="1k")
    with pytest.raises(DevPodError, match=r"refuses even 16 KiB.*devpodctl doctor"):
        site.upload(MIB)


@pytest.mark.root
@pytest.mark.slow
def test_a_link_too_slow_for_traefiks_time_limit_gets_there(site):
    site.put_behind("traefik", seconds=2)
    site.link.bytes_per_second = 100_000
    assert site.upload(MIB // 2)
