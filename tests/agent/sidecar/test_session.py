"""The environment and the shell that sessions get."""

import json
import subprocess
import sys

import pytest

from devpod_spawner.client import bundle

DUMP = "python3 -c 'import json, os; print(json.dumps(dict(os.environ)))'"


@pytest.fixture
def prepare(pod):
    def prepare(**variables):
        assert pod.launch("true", env=variables).wait(30) == 0
        (pod.root / "run" / "stopping").unlink()  # as if the pod still ran

    return prepare


def write(file, text, mode=0o644):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    file.chmod(mode)
    return file


def test_any_value_reaches_a_session_unchanged_and_stays_private(pod, prepare):
    values = {
        "QUOTES": "a'b\"c",
        "CODE": "$(touch ran) `touch ran`",
        "LINES_": "a\nb\n",
        "EMPTY": "",
        "É": "x",
    }
    prepare(**values, TERM="image", LANG="C", TEXT="é\\n")
    seen = json.loads(pod.shell("-c", DUMP, env={"TERM": "client"}).stdout)
    del values["É"]
    assert seen.items() >= (values | {"TERM": "client", "LANG": "C", "TEXT": "é\\n"}).items()
    assert not (pod.home / "ran").exists()
    assert (pod.root / "run" / "environment.sh").stat().st_mode & 0o777 == 0o600


def test_the_images_path_sits_between_the_users_programs_and_ours(pod, prepare):
    prepare(PYTHONUSERBASE="/workspace/.local/torch")
    path = pod.shell("-c", "echo $PATH").stdout.strip()
    assert path.endswith(f"/workspace/.local/torch/bin:{pod.environment['PATH']}:{pod.root}/bin")


def test_bashrc_applies_to_commands_but_cannot_touch_their_input_or_output(pod, prepare):
    write(pod.home / ".bashrc", "echo noise; read -r swallowed; export FROM_BASHRC=1")
    images = write(pod.folder / "image.sh", "echo more noise; export FROM_IMAGE=2")
    prepare(BASH_ENV=str(images))
    result = pod.shell("-c", "cat; echo $FROM_BASHRC $FROM_IMAGE $BASH_ENV; exit 3", input="data\n")
    assert (result.stdout, result.returncode) == (f"data\n1 2 {images}\n", 3)
    assert result.stderr == "more noise\nnoise\n"


@pytest.mark.parametrize(
    "line",
    ["exec sh", "exec -l sh -i", "exec no-such-shell", "sh; exit", "exit 3", ". ~/.more", "exec >~/log"],
)
def test_a_bashrc_that_leaves_the_shell_does_not_take_the_command_along(pod, prepare, line):
    write(pod.home / ".more", "leave() { exec sh; }; leave")
    write(pod.home / ".bashrc", f"declare -x A=$(exec echo a; echo b)$(exit; echo c)\n{line}\n")
    prepare()
    command = "cat; echo $A; exec sh -c 'exit 5'; echo still here"
    for result in (pod.shell("-c", command, input="in\n"), log_in(pod, "-c", command, input="in\n")):
        assert (result.stdout, result.returncode) == ("in\na\n", 5), result.stderr


@pytest.mark.parametrize("line", ["exec sh", ". ~/.bashrc", "sh </dev/null; exit", "set -eu"])
def test_a_profile_that_leaves_the_shell_does_not_take_a_logins_command_along(pod, line):
    write(pod.home / ".bashrc", "exec sh")
    write(pod.home / ".profile", f". {pod.root}/etc/profile.sh\n{line}\nA=read")
    script = write(pod.home / "run.sh", "exec >out; echo $A; trap -p; exit 5; echo still here")
    for arguments in (["-lc", script.read_text()], ["-l", script]):
        assert pod.start("bash", *arguments, stdin=subprocess.DEVNULL).wait(30) == 5
        assert (pod.home / "out").read_text() == "read\n"


def test_a_bashrc_may_source_the_systems_profile(pod, prepare):
    write(pod.home / ".bashrc", f". {pod.root}/etc/profile.sh; READ=x$READ; [[ $- = *i* ]] || exec sh")
    prepare()
    for result in (
        pod.shell("-c", "echo $READ"),
        *(log_in(pod, mode, "echo $READ") for mode in ("-c", "-ic")),
    ):
        assert result.stdout == "x\n"


def log_in(pod, *arguments, input=""):
    """A bash login, with the pod's file in place of this machine's /etc/profile."""
    profiles = "for f in .bash_profile .bash_login .profile; do [ ! -e ~/$f ] || { . ~/$f; break; }; done"
    start = write(pod.folder / "login", f". {pod.root}/etc/profile.sh\n{profiles}")
    return subprocess.run(
        ["bash", "--rcfile", start, *arguments],
        env=pod.environment | {"BASH_ENV": str(start), "SHLVL": "1"},
        cwd=pod.home,
        input=input,
        capture_output=True,
        text=True,
        start_new_session=True,
        timeout=30,
    )


@pytest.mark.parametrize(
    "profiles",
    [
        {},
        {".profile": '. "$HOME/.cargo/env"'},
        {".profile": "# . ~/.bashrc\nalias e='vi ~/.bashrc'\n. ~/.bashrc.local"},
        {".profile": 'if [ -f "$HOME/.bashrc" ]; then\n\t. "$HOME/.bashrc"\nfi'},
        {".profile": "", ".bash_profile": ""},
        {".profile": ". ~/.bashrc", ".bash_login": ""},
        {".profile": "", ".bash_profile": "[ -f ~/.profile ] && source ~/.profile; source .bashrc"},
    ],
)
def test_a_login_reads_each_startup_file_once(pod, profiles):
    for name, text in (profiles | {".bashrc": ""}).items():
        write(pod.home / name, f'READ="$READ {name}"\n{text}')
    for mode in ("-c", "-ic"):
        assert sorted(log_in(pod, mode, "echo $READ").stdout.split()) == sorted([".bashrc", *profiles])


def test_a_terminal_gets_the_shell_that_bashrc_starts_or_stays_in_bash(pod):
    write(pod.home / ".bashrc", "exec no-such-shell\nexec echo the other shell")
    assert log_in(pod, "-i").stdout == "the other shell\n"


def test_a_command_that_is_killed_for_memory_says_so(pod, prepare):
    script = pod.root / "libexec" / "command"
    script.write_text(script.read_text().replace("/sys/fs/cgroup", str(pod.cgroup)))
    counter = write(pod.cgroup / "memory.events", "oom_kill 1\n")
    prepare()
    assert "memory" not in pod.shell("-c", "kill -9 $$").stderr
    killed = pod.shell("-c", f"echo oom_kill 2 >{counter}; kill -9 $$")
    assert (killed.returncode, "ran out of memory" in killed.stderr) == (137, True)


def test_a_command_is_in_no_other_process_for_pkill_to_find(pod, prepare):
    prepare()
    assert pod.shell("-c", f"pgrep -cf {pod.folder.name}-marker").stdout == "0\n"


def test_the_folder_of_a_first_pip_install_is_there_before_the_kernel(pod, prepare):
    prepare(PYTHONUSERBASE=str(pod.home / "user"))
    assert pod.shell("-c", 'test -d "$(python3 -m site --user-site)"').returncode == 0


def test_a_nested_bash_does_not_read_bashrc_again(pod, prepare):
    write(pod.home / ".bashrc", "echo noise")
    prepare()
    assert pod.shell("-c", "bash -c 'echo clean'").stdout == "clean\n"


def test_the_shell_is_the_one_in_home_or_else_the_pods(pod, prepare):
    from_pod = write(pod.folder / "podsh", '#!/bin/sh\necho podsh "$@"', 0o755)
    chosen = write(pod.folder / "mysh", '#!/bin/sh\necho "$SHELL" "$@"', 0o755)
    choice = pod.home / ".config" / "devpod-spawner" / "shell"
    prepare(SHELL=str(from_pod), PATH=f"{pod.environment['PATH']}:{pod.folder}")
    assert pod.shell().stdout == "podsh -l\n"
    for text in ("mysh\n", str(chosen)):
        write(choice, text)
        assert pod.shell("-c", "ls").stdout == f"{chosen} -c ls\n"
    for text in ("not-in-this-image", "", "cd", "/tmp", "touch ran; sh"):
        write(choice, text)
        assert pod.shell().stdout == "podsh -l\n"


def test_transfers_bypass_a_shell_whose_startup_we_cannot_quieten(pod, prepare):
    noisy = write(pod.folder / "fish", '#!/bin/sh\necho noise; exec sh "$@"', 0o755)
    prepare(SHELL=str(noisy))
    subprocess.run(["git", "init", "-q", "--bare", pod.folder / "repo"], check=True)
    assert "noise" in pod.shell("-c", "true").stdout
    answer = pod.shell("-c", f"git-upload-pack '{pod.folder}/repo'", input="0000")
    assert answer.returncode == 0
    assert "noise" not in answer.stdout


def test_ipython_keeps_its_settings_from_home_and_its_history_in_the_pod(pod, prepare):
    for name in ("history.sqlite", "ipython_config.py", "startup/first.py"):
        write(pod.home / ".ipython" / "profile_default" / name, name)
    prepare()
    result = pod.shell("-c", "cd $IPYTHONDIR/profile_default; ls; cat startup/*")
    assert result.stdout.split() == ["db", "ipython_config.py", "startup", "startup/first.py"]
    pod.shell("-c", "echo stored >$IPYTHONDIR/profile_default/db/variable")
    assert (pod.home / ".ipython/profile_default/db/variable").read_text() == "stored\n"


def test_the_client_imports_in_a_bare_python_and_yields_to_an_installed_one(pod, prepare):
    (pod.root / "lib").mkdir()
    (pod.root / "lib" / "devpodctl.pyz").write_bytes(bundle.build())
    write(pod.folder / "site" / "devpod_spawner" / "__init__.py", "Client = 'their own'")
    prepare()
    python = f"cd /; {sys.executable} -S -c"
    ours = pod.shell("-c", f"{python} 'from devpod_spawner import Client; print(Client.__name__)'")
    assert ours.stdout == "Client\n", ours.stderr
    installed = f'import sys; sys.path.append("{pod.folder}/site")'
    theirs = pod.shell("-c", f"{python} '{installed}; from devpod_spawner import Client; print(Client)'")
    assert theirs.stdout == "their own\n"
    assert [file.name for file in (pod.root / "python").glob("*.py")] == ["devpod_spawner.py"]
