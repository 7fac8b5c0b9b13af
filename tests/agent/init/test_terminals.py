"""The TERM that a session gets, whichever terminal the user sits at."""

import subprocess


def test_a_terminal_that_the_image_does_not_know_gets_one_that_it_does(pod):
    assert pod.launch("true").wait(30) == 0
    (pod.home / ".terminfo/x").mkdir(parents=True)
    (pod.home / ".terminfo/x/xterm-installed").touch()

    def term_for(name):
        _, terminal = pod.open_terminal()
        command = [pod.root / "libexec/shell", "-c", "echo $TERM"]
        return subprocess.check_output(command, stdin=terminal, env={"TERM": name}, text=True).strip()

    expected = {
        "xterm-unheard-of": "xterm-256color",
        "tmux-unheard-of": "screen-256color",
        "xterm-installed": "xterm-installed",
        "vt100": "vt100",
        "dumb": "dumb",
    }
    assert {name: term_for(name) for name in expected} == expected
