"""The quick start spares Jupyter imports, and changes nothing else. tests/hub has JupyterHub's own modules."""

import json
import subprocess
import sys

import pytest

from devpod_spawner.agent.jupyter.choice import BUNDLED_SERVER, QUICK_START, SINGLEUSER, Server, quick_command
from tests.agent.local_pod import PAYLOAD_SOURCE
from tests.support import wait_until

RUNNER_SOURCE = PAYLOAD_SOURCE / "libexec" / "quick-start.py"


def write(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    file.chmod(0o755)
    return file


def install(folder, package, version):
    write(folder / f"{package}-{version}.dist-info" / "METADATA", f"Name: {package}\nVersion: {version}\n")


def said(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def test_the_script_and_its_children_find_all_as_it_would_have_been(tmp_path):
    script = write(
        tmp_path / SINGLEUSER,
        f"#!{sys.executable}\n"
        "import builtins, os, sys\n"
        "print(__name__, __file__, sys.argv, sys.path, builtins.__import__, open('/proc/self/comm').read())\n"
        "print(os.popen('env').read())\n",
    )
    assert said(sys.executable, RUNNER_SOURCE, script, "--debug") == said(script, "--debug")


KNOWN = "from rfc3987_syntax import is_valid_syntax"


@pytest.mark.parametrize(
    ("version", "statement", "is_installed", "expected"),
    [
        ("4.26.7", KNOWN, True, ["started", "parser", "valid"]),
        ("4.26.7", KNOWN, False, ["without", "started", "unchecked"]),
        ("4.26.7", f"{KNOWN}, new", True, ["parser", "started", "valid"]),
        ("4.260.0", KNOWN, True, ["parser", "started", "valid"]),
        ("4.2.0", KNOWN, True, ["parser", "started", "valid"]),
        (None, KNOWN, True, ["parser", "started", "valid"]),
    ],
)
def test_only_a_known_import_in_a_tested_version_is_put_off(
    tmp_path, version, statement, is_installed, expected
):
    if version:
        install(tmp_path, "jsonschema", version)
    if is_installed:
        write(tmp_path / "rfc3987_syntax.py", "print('parser')\nis_valid_syntax = new = lambda: 'valid'")
    write(
        tmp_path / "jsonschema" / "_format.py",
        f"try:\n {statement}\nexcept ImportError:\n print('without')\n is_valid_syntax = lambda: 'unchecked'",
    )
    script = write(
        tmp_path / SINGLEUSER,
        "from jsonschema import _format\nprint('started')\nprint(_format.is_valid_syntax())",
    )
    assert said(sys.executable, "-S", RUNNER_SOURCE, script).split() == expected


def test_the_client_for_pypi_is_made_at_its_first_request(tmp_path):
    install(tmp_path, "jupyterlab", "4.7.0")
    write(tmp_path / "jupyterlab" / "__init__.py", "")
    write(
        tmp_path / "jupyterlab" / "extensions" / "pypi.py",
        "import httpx\n"
        "answer = lambda request: httpx.Response(200, text=request.headers['asker'])\n"
        "class Transport:\n"
        "    __getattr__ = lambda _, name: getattr(httpx.MockTransport(answer), name)\n"
        "client: httpx.AsyncClient | None = httpx.AsyncClient(transport=Transport(), headers={'asker': 'lab'})\n"
        "async def ask():\n"
        "    async with client:\n"
        "        return (await client.get('http://pypi.invalid')).text\n",
    )
    script = write(
        tmp_path / SINGLEUSER,
        "import asyncio, sys\nfrom jupyterlab.extensions import pypi\n"
        "print('httpx' in sys.modules, asyncio.run(pypi.ask()), pypi.client.is_closed)",
    )
    assert said(sys.executable, RUNNER_SOURCE, script).split() == ["False", "lab", "True"]


@pytest.mark.parametrize(
    ("shebang", "command", "variables", "is_quick"),
    [
        ("/opt/conda/bin/python3.12", SINGLEUSER, {}, True),
        ("/opt/conda/bin/python3.12", SINGLEUSER, {"DEVPOD_QUICK_START": "0"}, False),
        ("/opt/conda/bin/python3.12", "jupyter-lab", {}, False),
        ("/usr/bin/python3 -sP", SINGLEUSER, {}, False),
        ("/usr/bin/env python3", SINGLEUSER, {}, False),
        ("/bin/sh", SINGLEUSER, {}, False),
    ],
)
def test_only_a_plain_script_gets_it(tmp_path, shebang, command, variables, is_quick):
    script = write(tmp_path / command, f"#!{shebang}\nimport sys\n")
    found = quick_command(Server([command, "--debug"], {"PATH": str(tmp_path), **variables}))
    assert found == ([shebang, QUICK_START, str(script), "--debug"] if is_quick else [command, "--debug"])


def test_the_supplied_server_keeps_its_pythons_options():
    command = ["ld.so", "python", "-I", BUNDLED_SERVER, "--debug"]
    assert quick_command(Server(command, {})) == [
        "ld.so",
        "python",
        "-I",
        QUICK_START,
        BUNDLED_SERVER,
        "--debug",
    ]


def test_a_jupyter_that_it_does_not_fit_is_started_plainly(pod):
    prefix, starts = pod.folder / "image", pod.home / "starts"
    for package in ("jupyterhub", "jupyterlab", "ipykernel"):
        (prefix / f"lib/python3.12/site-packages/{package}-5.0.dist-info").mkdir(parents=True)
    write(
        prefix / "bin" / SINGLEUSER,
        f"#!{sys.executable}\n"
        "import json, sys\n"
        "is_quick = 'quick-start.py' in sys.orig_argv[1]\n"
        "print(json.dumps(is_quick), file=open('starts', 'a'))\n"
        "sys.exit(is_quick)\n",
    )
    pod.launch(SINGLEUSER, env={"PATH": f"{prefix}/bin:{pod.environment['PATH']}"})
    wait_until(lambda: starts.exists() and starts.read_text().count("\n") >= 2)
    assert list(map(json.loads, starts.read_text().split()))[:2] == [True, False]
