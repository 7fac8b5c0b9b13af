"""How devpodctl reads its arguments and shows its results."""

import json
import os
import re
import subprocess
import sys

import click
import pytest
from rich.cells import cell_len

from devpod_spawner.client import DevPodError
from devpod_spawner.client.cli.app import devpodctl
from devpod_spawner.client.ssh.copying import plan_copy
from devpod_spawner.client.ssh.forwarding import parse_ports
from tests.client.scripted import DEVPODCTL, ctl, gpu, in_turn, job, new_key, pod, refusal
from tests.client.terminal import on_terminal

HOSTILE = "[red]x[/] \x1b]0;title\x07 \x9b2J \u202e"


def commands(group=devpodctl, path=()):
    for name in group.list_commands(None):
        command = group.get_command(None, name)
        yield (*path, name), command
        if isinstance(command, click.Group):
            yield from commands(command, (*path, name))


def test_every_command_takes_json_and_has_help_for_each_option():
    for path, command in commands():
        options = {each.opts[0]: each.help for each in command.params if isinstance(each, click.Option)}
        assert "--json" in options
        assert command.help, path
        assert [option for option, text in options.items() if not text] == [], path


def test_help_loads_only_the_command_line_library():
    log = ctl("--help", command=[sys.executable, "-X", "importtime", DEVPODCTL]).stderr
    assert not re.search(
        r"\| +(rich|yaml|ssl|socket|zoneinfo|devpod_spawner\.client\.(api|cli\.admin|cli\.board))$",
        log,
        re.MULTILINE,
    )


def test_the_client_imports_where_unix_modules_do_not_exist():
    code = """
import importlib, pkgutil, sys, subprocess
sys.modules.update(dict.fromkeys(["fcntl", "termios", "pty", "tty", "pwd", "grp", "resource"]))
import devpod_spawner.client as client
names = [each.name for each in pkgutil.walk_packages(client.__path__, "devpod_spawner.client.")]
print(len([importlib.import_module(name) for name in names if "__main__" not in name]))
"""
    assert int(ctl(command=[sys.executable, "-c", code]).stdout) > 30


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["gups"], "gpus"),
        (["up", "--gpus", "h100"], "--gpu"),
        (["keys", "ad"], "add"),
        (["open", "vs-code"], "vscode"),
        (["run"], "after --"),
        (["run", "h100", "--", "true"], "after --"),
        (["run", "--env", "UNSET_VARIABLE", "--", "true"], "not set"),
        (["ssh", "train", "ls"], "after --"),
        (["extend"], "--by"),
        (["run", "--sweep", "lr", "--", "true"], "NAME=VALUE"),
        (["run", "--sweep", "a=1", "--sweep", "a=2", "--", "true"], "twice"),
        (["run", "--data-sha256", "a=1", "--", "true"], "no --data a"),
        (["run", "--snapshot", "--workdir", "/data", "--", "true"], "only one"),
        (["up", "--nodes", "0"], "--nodes"),
        (["secret", "set", "ghcr.io", "--registry"], "--username"),
        (["secret", "set", "A"], "empty"),
        (["cp", "a", "b"], ":PATH"),
        (["forward", "99999"], "65535"),
        (["up", "--at", "01/02/2027 09:00"], "year first"),
        (["run", "--at", "2027-02-30 09:00", "--", "true"], "day"),
        (["queue", "--for", "2h"], "--gpu"),
        (["usage", "--since", "May"], "30d"),
        (["login", "--admin", "--token", "t"], "not both"),
        (["admin", "cul"], "cull"),
        (["admin", "stop", "ada/default"], "--reason"),
        (["admin", "warn", "ada/default", "--reason", " "], "--reason"),
        (["admin", "stop", "ada/", "--reason", "r"], "USER/POD"),
        (["admin", "exempt", "ada/default", "--reason", "r"], "--for"),
        (["admin", "exempt", "j1", "--end", "--reason", "r"], "never culled"),
        (["admin", "cull", "--reason", "r"], "--yes"),
        (["admin", "offboard", "ada", "--reason", "r"], "--yes"),
        (["admin", "remove-disk", "claim", "--reason", "r"], "--yes"),
        ([], "Usage"),
    ],
)
def test_bad_usage_exits_2_with_advice(signed_in, arguments, advice):
    done = ctl(*arguments, code=2)
    assert advice in done.stderr
    assert (done.stdout, signed_in.requests) == ("", [])


@pytest.mark.parametrize(
    ("arguments", "code", "reason"),
    [(["--json", "ls"], 1, "not_signed_in"), (["up", "--json", "-x"], 2, "bad_usage")],
)
def test_failures_are_json_too(arguments, code, reason):
    assert json.loads(ctl(*arguments, code=code).stdout)["reason"] == reason


def test_json_keeps_fields_from_a_newer_hub(signed_in):
    signed_in.routes["GET gpus"] = [gpu() | {"price": 3}]
    assert json.loads(ctl("gpus", "--json").stdout) == signed_in.routes["GET gpus"]


@pytest.mark.parametrize("columns", [20, 40, 80, 200])
def test_tables_fit_the_terminal_and_keep_ids_whole(signed_in, columns):
    signed_in.routes["GET jobs"] = [job(id="abcdef1234", name="学習" * 40, command=["python", "x" * 300])]
    _, shown = on_terminal([DEVPODCTL, "jobs"], columns=columns, env=os.environ | {"NO_COLOR": "1"})
    assert max(map(cell_len, shown.splitlines())) <= columns
    assert "abcdef1234  running" in shown
    assert "x" * 300 in ctl("jobs").stdout


@pytest.mark.parametrize("command", ["ls", "up"])
def test_colour_needs_a_terminal_and_follows_no_color(signed_in, command):
    def has_colour(run):
        signed_in.routes["GET pods/default"] = in_turn(
            *[pod(state="starting", message="Mounting")] * 3, pod()
        )
        return bool(re.search(r"\x1b\[[0-9;]*m", run()))

    signed_in.routes |= {"GET pods": [pod()], "POST pods": (202, pod(state="starting", message="Checking"))}
    assert has_colour(lambda: on_terminal([DEVPODCTL, command])[1])
    assert not has_colour(lambda: on_terminal([DEVPODCTL, command], env=os.environ | {"NO_COLOR": "1"})[1])
    assert not has_colour(lambda: ctl(command).stdout)


@pytest.mark.parametrize("command", [["ls"], ["up"], ["down"], ["up", "--dry-run"]])
def test_text_from_the_hub_stays_text(signed_in, command):
    starting = pod(state="starting", message=HOSTILE)
    signed_in.routes |= {
        "GET pods": [starting],
        "POST pods": starting | {"manifests": [{"a": HOSTILE}], "warnings": []},
        "GET pods/default": pod(notices=[HOSTILE]),
        "DELETE pods/default": refusal(409, "no", HOSTILE),
    }
    _, shown = on_terminal([DEVPODCTL, *command], columns=200)
    assert "[red]x[/]" in shown
    assert not any(part in shown for part in ("\x1b]", "\x07", "\x9b", "\u202e"))


def test_output_survives_a_narrow_encoding_and_a_closed_pipe(signed_in):
    signed_in.routes["GET jobs"] = [job(name="学習" * 50)] * 2000
    assert r"\u5b66" in ctl("jobs", env={"PYTHONIOENCODING": "cp1252"}).stdout
    assert ctl(command=["sh", "-c", f"{DEVPODCTL} jobs | head -1"]).stderr == ""


@pytest.mark.parametrize(
    ("line", "offers"),
    [
        ("up --gpu H", ["h100", "h200"]),
        ("ssh t", ["train"]),
        ("open vscode ", ["default", "train"]),
        ("logs ", ["j1"]),
        ("ex", ["exec", "extend"]),
        ("extend j", ["j1"]),
        ("admin ex", ["extend", "exempt"]),
    ],
)
def test_completion_in_bash_asks_the_hub(signed_in, line, offers):
    signed_in.routes |= {
        "GET gpus": [gpu(), gpu(name="h200"), gpu(name="t4"), gpu(name="h$(id)")],
        "GET pods": [pod(), pod(name="train")],
        "GET jobs": [job()],
    }
    assert complete(line) == offers


def test_completion_is_silent_without_a_login():
    assert complete("down ") == []


def complete(line):
    words = line.split(" ")
    script = f"""
        eval "$({DEVPODCTL} --completion bash)"
        COMP_WORDS=(devpodctl {" ".join(f"'{word}'" for word in words)}) COMP_CWORD={len(words)}
        _devpodctl_completion {DEVPODCTL}
        echo "${{COMPREPLY[@]}}"
    """
    done = ctl(command=["bash", "-c", script])
    assert done.stderr == ""
    return done.stdout.split()


def test_a_jobs_words_and_variables_arrive_as_typed(signed_in):
    signed_in.routes["POST jobs"] = 201, job()
    words = ["python", "--json", "--", "--help", "", "a b", "$HOME", "*"]
    done = ctl("run", "--detach", "--env", "A=b=c", "--env", "SECRET", "--", *words, env={"SECRET": "s"})
    assert done.stdout == "j1\n"
    body = signed_in.requests[0].body
    assert (body["command"], body["env"]) == (words, {"A": "b=c", "SECRET": "s"})


@pytest.mark.parametrize(
    ("state", "exit_code", "ours"),
    [
        ("succeeded", 0, 0),
        ("failed", 7, 7),
        ("failed", None, 1),
        ("cancelled", 143, 143),
        ("cancelled", 0, 1),
    ],
)
def test_wait_exits_0_only_for_success(signed_in, state, exit_code, ours):
    signed_in.routes["GET jobs/j1"] = job(state=state, exit_code=exit_code)
    assert state in ctl("wait", "j1", code=ours).stdout


@pytest.mark.parametrize(
    ("arguments", "route", "advice"),
    [
        (["up", "train"], "GET pods/train", "devpodctl down train"),
        (["run", "--", "true"], "GET jobs/j1/log-stream", "devpodctl cancel j1"),
        (["logs", "j1"], "GET jobs/j1/log-stream", "devpodctl cancel j1"),
        (["wait", "j1"], "GET jobs/j1", "devpodctl cancel j1"),
    ],
)
def test_ctrl_c_says_what_is_still_running(signed_in, arguments, route, advice):
    starting = pod(name="train", state="starting")
    signed_in.routes |= {"POST pods": starting, "POST jobs": job(), "GET jobs/j1": job()}
    signed_in.routes[route] = lambda request: process.send_signal(2) or b""
    process = subprocess.Popen(
        ["env", "--default-signal=INT", DEVPODCTL, *arguments], stderr=subprocess.PIPE, text=True
    )
    error = process.communicate(timeout=30)[1]
    assert process.returncode == 130
    assert "is still" in error
    assert advice in error
    assert not any(
        request.route.startswith("DELETE") or "cancel" in request.route for request in signed_in.requests
    )


@pytest.mark.parametrize("how", ["file", "stdin", "text"])
def test_a_private_key_is_refused_with_a_warning_and_never_sent(signed_in, tmp_path, how):
    new_key(tmp_path / "id")
    secret = (tmp_path / "id").read_text()
    argument = {"file": tmp_path / "id", "stdin": "-", "text": secret}[how]
    error = ctl("keys", "add", argument, input=secret, code=1).stderr
    assert "Warning: that is a private key" in error
    assert secret.splitlines()[1] not in error
    assert signed_in.requests == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_public_key_file_from_windows_is_read(signed_in, tmp_path, encoding):
    key = new_key(tmp_path / "id")
    (tmp_path / "key.txt").write_bytes(f"{key} zoë\r\n\r\n".encode(encoding))
    ctl("keys", "add", tmp_path / "key.txt")
    assert signed_in.requests[0].body == {"key": f"{key} zoë"}


@pytest.mark.parametrize(
    ("app", "program", "arguments", "link"),
    [
        ("vscode", "code", "--folder-uri vscode-remote://ssh-remote+", "vscode://vscode-remote/ssh-remote+"),
        (
            "cursor",
            "cursor",
            "--folder-uri vscode-remote://ssh-remote+",
            "cursor://vscode-remote/ssh-remote+",
        ),
        ("zed", "zed", "ssh://", "zed://ssh/"),
    ],
)
def test_open_sets_up_ssh_and_starts_the_editor(signed_in, home, tmp_path, app, program, arguments, link):
    signed_in.routes["GET pods/train"] = pod(name="train", home="/work space")
    (tmp_path / program).write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/arguments\n')
    (tmp_path / program).chmod(0o755)
    assert ctl("open", app, "train", "--print").stdout == f"{link}devpod-train/work%20space\n"
    assert not (home / ".ssh").exists()
    ctl("open", app, "train", env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    assert (tmp_path / "arguments").read_text() == f"{arguments}devpod-train/work%20space\n"
    assert "Include" in (home / ".ssh/config").read_text()


@pytest.mark.parametrize("app", ["tensorboard", "code"])
def test_open_with_no_screen_prints_the_link(signed_in, app):
    signed_in.routes["GET pods/default"] = pod()
    answer = json.loads(ctl("open", app, "--json").stdout)
    assert (answer["url"], answer["opened"]) == (f"{signed_in.url}user/ada/{app}/", False)


@pytest.mark.parametrize(
    ("answer", "words"),
    [(pod(state="stopped"), "devpodctl up"), (pod(url="file:///etc"), "not a web address")],
)
def test_open_refuses(signed_in, answer, words):
    signed_in.routes["GET pods/default"] = answer
    assert words in ctl("open", "jupyter", code=1).stderr


@pytest.mark.parametrize(
    ("paths", "windows", "plan"),
    [
        (["a", "/b", ":"], False, ("default", ["./a", "/b", "devpod:"])),
        (["train:x y", "-rf"], False, ("train", ["devpod-train:x y", "./-rf"])),
        (["devpod-train:x", "A:b"], False, ("train", ["devpod-train:x", "./A:b"])),
        (["Run 12:00", "devpod:/data"], False, ("default", ["./Run 12:00", "devpod:/data"])),
        (["c:/x", r"D:\y", ":z"], True, ("default", ["c:/x", r"D:\y", "devpod:z"])),
    ],
)
def test_copy_operands(paths, windows, plan):
    copy = plan_copy(paths[:-1], paths[-1], windows=windows)
    assert (copy.pod, copy.scp_operands()) == plan


@pytest.mark.parametrize("paths", [[":a", ":b"], [":a", "b", "c"], [":a", "x:b", "c"]])
def test_copy_needs_one_pod_on_one_side(paths):
    with pytest.raises(DevPodError, match=":PATH"):
        plan_copy(paths[:-1], paths[-1], windows=False)


def test_ports():
    assert parse_ports([6006, "18888:8888"]) == [(6006, 6006), (18888, 8888)]
    for ports in ([], ["0"], ["1:2:3"], ["x"], ["80", "80:81"], ["9" * 5000]):
        with pytest.raises(DevPodError):
            parse_ports(ports)
