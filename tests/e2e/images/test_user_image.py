"""What images/pytorch gives a researcher: VS Code in the browser, a compiler, pip and terminals."""

import zipfile

import httpx
import pytest
from playwright.sync_api import expect

from tests.agent.remote import Jupyter, python
from tests.support.vs_code import stay_local

COMPILE = """
import torch
from torch._inductor import metrics
def activation(x):
    return torch.sin(x) * x + 1
x = torch.arange(64.0)
torch.testing.assert_close(torch.compile(activation, fullgraph=True)(x), activation(x))
print(metrics.generated_kernel_count)
"""
LISTENING = "awk '$4 == \"0A\" {print $2}' /proc/net/tcp*"
WEBSOCKET = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}


@pytest.fixture(scope="module")
def owner(new_user):
    owner = new_user()
    owner.up()
    yield owner
    owner.clean_up()


def test_vs_code_opens_in_the_browser_for_its_owner_alone(sandbox, owner, new_user, sign_in):
    ports = owner.ssh(f"echo 'print(1)' >train.py; {LISTENING}").stdout
    url = owner.ctl("open", "code", "--print").stdout.strip()
    page = sign_in(owner.name)
    stay_local(page)
    page.goto(f"{sandbox.url}/hub/devpod/")
    page.get_by_role("link", name="VS Code in browser").click()
    expect(page.get_by_role("treeitem", name="train.py")).to_be_visible(timeout=90_000)
    assert page.url.startswith(url)
    assert owner.ssh(LISTENING).stdout == ports

    cookies = {each["name"]: each["value"] for each in page.context.cookies(url)}
    page.close()
    # The proxy closes a connection after a refused upgrade without saying so, so none is used twice.
    with httpx.Client(
        base_url=url, trust_env=False, limits=httpx.Limits(max_keepalive_connections=0)
    ) as anyone:

        def status(**headers):
            return anyone.get("healthz", headers=headers).status_code

        assert status() == 302
        assert status(Authorization=f"token {new_user().token}") in (302, 403)
        assert status(**WEBSOCKET) in (302, 403)
        anyone.cookies = cookies
        assert status(**{"Sec-Fetch-Site": "same-origin"}) == 200
        # As a page on another user's subdomain would ask, with the owner's cookies.
        assert status(**{"Sec-Fetch-Site": "same-site"}) == 403
        assert status(**WEBSOCKET, Origin="http://other.hub.invalid") == 403


@pytest.mark.slow
def test_an_image_without_code_server_says_so_and_one_that_fails_says_why(sandbox, user):
    jupyter = Jupyter(sandbox, user, user.up(image=sandbox.images.base))
    missing = jupyter.request("GET", "code/")
    assert (missing.status_code, "has no code-server" in missing.text) == (424, True)
    script = "#!/bin/sh\necho '<GLIBC_2.28> not found'; exit 1\n"
    user.ssh("mkdir -p .local/bin && cd .local/bin && cat >code-server && chmod +x code-server", input=script)
    assert "&lt;GLIBC_2.28&gt; not found" in jupyter.request("GET", "code/").text


@pytest.mark.slow
def test_torch_compiles_for_the_cpu(owner):
    assert owner.ssh(python(COMPILE), timeout=600).stdout == "1\n"


@pytest.mark.slow
def test_the_everyday_tools_are_there(owner):
    plot = python("import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.savefig('/tmp/plot.png')")
    owner.ssh(f"uv --version && vim --version && nano --version && unzip -v && make --version && {plot}")


@pytest.mark.slow
def test_pip_installs_for_a_python_that_the_system_manages(sandbox, user):
    """Debian's Python refuses as Ubuntu's does in PyTorch's images, and this image sets no variable for it."""
    user.up(image=sandbox.images.base)
    wheel = user.home / "labtools-1.0-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("labtools.py", "")
        archive.writestr(
            "labtools-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: labtools\nVersion: 1.0\n"
        )
        archive.writestr("labtools-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("labtools-1.0.dist-info/RECORD", "")
    user.ssh(f"ls /usr/lib/python3*/EXTERNALLY-MANAGED && cat >{wheel.name}", input=wheel.read_bytes())
    user.ssh(f"pip install --no-index {wheel.name}")
    found = user.ssh(python("import labtools; print(labtools.__file__)"))
    assert found.stdout.startswith("/workspace/.local/images/")


@pytest.mark.slow
@pytest.mark.parametrize("term", ["xterm-kitty", "xterm-ghostty", "alacritty", "foot", "wezterm"])
def test_tmux_starts_from_any_terminal(owner, term):
    ssh = ("ssh", "-F", owner.ssh_config, "-tt", "devpod", f"tmux -L {term} new 'echo ran >/tmp/{term}'")
    owner.run("env", f"TERM={term}", *ssh)
    assert owner.ssh(f"cat /tmp/{term}").stdout == "ran\n"


@pytest.mark.slow
def test_two_pods_hold_their_editors_locks_apart(owner):
    owner.ssh("mkdir -p .vscode-server/extensions/python && echo 7 >.vscode-server/pid.txt")
    second = owner.up(name="second")["ssh_host"]
    assert owner.ssh("cd .vscode-server && ls . extensions/", host=second).stdout.split() == [
        *(".:", "data", "extensions"),
        *("extensions/:", "python"),
    ]
    assert owner.ssh("cat .vscode-server/pid.txt").stdout == "7\n"
