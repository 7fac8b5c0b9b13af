"""Fixtures for tests that need the sandbox, a browser or PostgreSQL."""

import os
import shutil
import signal
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from sandbox.embedded import Embedded, temporary_sandbox
from sandbox.host.tools import CHROMIUM, install_tools
from sandbox.process import last_lines, read_from
from sandbox.services.postgres import temporary_postgres
from tests.support import unique
from tests.support.cluster import Sandbox
from tests.support.own_hub import OwnHub
from tests.support.users import User

_HUB_LOG = pytest.StashKey[Path]()
_HUB_LOG_OFFSET = pytest.StashKey[int]()


def pytest_addoption(parser):
    parser.addoption(
        "--within", metavar="FOLDER", help="of the selected tests, run only those in this folder"
    )
    parser.addoption("--reverse", action="store_true", help="run the tests backwards, which must pass too")


def pytest_configure():
    # A run that was started in the background would pass on "ignore SIGINT" to the programs that it interrupts.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Likewise under nohup. A handler, unlike "ignore", is not inherited.
    for number in (signal.SIGHUP, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_ignore_collect(collection_path, config):
    if within := config.getoption("--within"):
        folder = config.rootpath / within
        if not (collection_path.is_relative_to(folder) or folder.is_relative_to(collection_path)):
            return True
    return None


def pytest_itemcollected(item):
    for fixture, marker in (("sandbox", "cluster"), ("tools", "root")):
        if fixture in item.fixturenames:
            item.add_marker(marker)


def pytest_collection_modifyitems(config, items):
    if config.getoption("--reverse"):
        items.reverse()
    if within := config.getoption("--within"):  # files named as arguments are never ignored
        items[:] = [item for item in items if item.path.is_relative_to(config.rootpath / within)]
    # Playwright leaves an event loop running in this thread, so modules that use it run last.
    with_browser = {item.path for item in items if "browser" in getattr(item, "fixturenames", ())}
    items.sort(key=lambda item: item.path in with_browser)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if (log := item.config.stash.get(_HUB_LOG, None)) and log.exists():
        item.stash[_HUB_LOG_OFFSET] = log.stat().st_size


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    log, offset = item.config.stash.get(_HUB_LOG, None), item.stash.get(_HUB_LOG_OFFSET, 0)
    if isinstance(hub := (getattr(item, "funcargs", None) or {}).get("hub"), OwnHub):
        log, offset = hub.log, 0
    if report.failed and log and log.exists() and "sandbox" in item.fixturenames:
        lines = read_from(log, offset).splitlines()
        unusual = "\n".join(line for line in lines if "] 200 GET " not in line)
        if unusual:
            report.sections.append((f"{log}, without successful reads", last_lines(unusual, 60)))
    return report


@pytest.fixture(scope="session")
def tools():
    """Puts kubectl, helm and configurable-http-proxy on PATH, with no cluster."""
    installed = install_tools()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{installed.clients}:{os.environ['PATH']}:{installed.servers / 'bin'}")
        yield installed


@pytest.fixture(scope="session")
def sandbox(request, tools, tmp_path_factory):
    with ExitStack() as stack:
        if name := os.environ.get("DEVPOD_TEST_SANDBOX"):
            embedded = Embedded(name)
        else:
            embedded = stack.enter_context(temporary_sandbox("test"))
        request.config.stash[_HUB_LOG] = embedded.layout.log("hub")
        yield Sandbox(embedded, tmp_path_factory.mktemp("sandbox"))


@pytest.fixture(scope="session")
def new_user(sandbox):
    """Signs a user in. Call its clean_up() to free its GPUs before the session ends."""
    users = []
    # Shorter than pytest's own folders, to leave room for ssh's sockets.
    with tempfile.TemporaryDirectory(prefix="devpod-") as folder:

        def create(name=None):
            users.append(User(sandbox, name or unique("user"), Path(tempfile.mkdtemp(dir=folder))))
            return users[-1]

        yield create
        for created in users:
            with closing(created.api):
                created.clean_up()


@pytest.fixture
def user(new_user):
    created = new_user()
    yield created
    created.clean_up()


@pytest.fixture
def hub_config(sandbox):
    """Restarts the hub with this config text, and without it after the test."""
    applied = []

    def apply(text):
        applied.append(text)
        sandbox.restart_hub(text)

    yield apply
    if applied:
        sandbox.restart_hub("")


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        # With none on PATH this is Playwright's own, which ./scripts/test installs on Ubuntu.
        chromium = playwright.chromium.launch(
            executable_path=shutil.which(CHROMIUM), args=["--disable-gpu", "--no-proxy-server"]
        )
        yield chromium
        chromium.close()


@pytest.fixture
def sign_in(sandbox, browser):
    """Signs in from a new browser profile, and returns the page where the hub lands the user."""
    with ExitStack() as profiles:

        def as_user(name, **context_options):
            profile = profiles.enter_context(browser.new_context(**context_options))
            profile.set_default_timeout(60_000)
            page = profile.new_page()
            page.goto(f"{sandbox.url}/hub/oauth_login")
            page.fill("#login", name)
            with page.expect_navigation():
                page.click("#sign-in")
            return page

        yield as_user


@pytest.fixture(scope="session")
def postgres():
    with temporary_postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    """An empty database."""
    return postgres.new_database()
