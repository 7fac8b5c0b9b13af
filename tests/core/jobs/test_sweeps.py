import pytest

from devpod_spawner.core.api.requests import SubmitJob
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.jobs.sweeps import expand, trial_request

TEN = [str(number) for number in range(10)]


def request(*command, **fields):
    return SubmitJob(command=list(command or ["train"]), **fields)


def test_listed_trials_are_combined_with_the_grid_in_order():
    sweep = request(
        "{{ model }}", "{{ lr }}", trials=[{"model": "s"}, {"model": "l"}], sweep={"lr": ["1e-3", "010"]}
    )
    assert [tuple(each.values()) for each in expand(sweep)] == [
        ("s", "1e-3"),
        ("s", "010"),
        ("l", "1e-3"),
        ("l", "010"),
    ]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("0-9", TEN),
        ("{0..9}", TEN),
        ("08-10", ["08", "09", "10"]),
        ("1..3, 7", ["1", "2", "3", "7"]),
        ("1,2,", ["1", "2"]),
        (" [1e-2, 1e-3] ", ["1e-2", "1e-3"]),
        ("['a', \"b,c\", '']", ["a", "b,c", ""]),
        ("[1,2],[3,4]", ["[1,2]", "[3,4]"]),
        ("it's,-1,gpt-2", ["it's", "-1", "gpt-2"]),
        ('"0-5","6-11"', ["0-5", "6-11"]),
        ("2024-01,80-20", ["2024-01", "80-20"]),
        ("1e-3", ["1e-3"]),
    ],
)
def test_values_as_text_mean_what_they_look_like(text, values):
    assert [trial["a"] for trial in expand(request("{{ a }}", sweep={"a": text}))] == values


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "empty value"),
        ("1,,2", "empty value"),
        ("[1,2", "lacks a ]"),
        ("1,2]", "closes nothing"),
        ("0-5,6-11", "Write 0..5"),
        ("9-0", "Write 0..9"),
        ("1,2,...,9", "has dots"),
        ("0-999999999999", "over 1,000"),
    ],
)
def test_values_that_could_mean_two_things_are_refused(text, said):
    with pytest.raises(Refusal) as refused:
        request("{{ a }}", sweep={"a": text})
    assert said in refused.value.message
    assert refused.value.field == "sweep.a"


def test_a_parameter_may_go_unnamed_as_a_label_or_for_a_program_that_reads_them_all():
    assert len(expand(request("{{ lr }}", trials=[{"lr": "1", "as": "a"}, {"lr": "2", "as": "b"}]))) == 2
    assert len(expand(request(env={"PARAMETERS": "$DEVPOD_PARAMETERS"}, sweep={"seed": TEN}))) == 10


def test_a_thousand_trials_are_allowed():
    assert len(expand(request("{{a}}{{b}}{{c}}", sweep={"a": TEN, "b": TEN, "c": TEN}))) == 1000


def test_templates_only_substitute_values():
    sweep = request(
        "--lr={{ lr }}",
        "{{lr}}",
        "{{ 7*7 }}",
        "{% x %}",
        "{lr}",
        env={"RUN": "r-{{ lr }}"},
        sweep={"lr": ["x"]},
    )
    trial = trial_request(sweep, {"lr": r"{{ lr }}\1 $(id)"})
    assert trial.command == [r"--lr={{ lr }}\1 $(id)", r"{{ lr }}\1 $(id)", "{{ 7*7 }}", "{% x %}", "{lr}"]
    assert (trial.env, trial.sweep) == ({"RUN": r"r-{{ lr }}\1 $(id)"}, {})


def test_braces_are_plain_text_outside_a_sweep():
    job = request("echo", "{{ lr }}")
    assert expand(job) == []
    assert trial_request(job, {}).command == ["echo", "{{ lr }}"]


@pytest.mark.parametrize(
    ("sweep", "said"),
    [
        (request(sweep=dict.fromkeys("abcdefghijklmnopqrst", TEN)), "the limit is 1,000"),
        (request("{{ lrr }}", sweep={"lr": TEN}), "Did you mean lr?"),
        (request("{{ b }}", trials=[{"b": "1"}, {"a": "1"}]), "has no value in trial 2"),
        (request(sweep={"a": TEN}, trials=[{"a": "1"}]), "a is in both"),
        (request(sweep={"a b": TEN}), "cannot name a parameter"),
        (request("{{a}}" * 1000, sweep={"a": ["x" * 1000]}), "A trial may come to 512 KiB"),
        (request("x" * 100_000, sweep={"a": TEN, "b": TEN, "c": TEN}), "a sweep to 16 MiB"),
        (request("{{ a }}", sweep={"a": TEN, "seed": TEN}), "never name {{ seed }}"),
        (request("{seed}", sweep={"seed": ["1"]}), "never name {{ seed }}"),
        (request("{{ a }}", trials=[{"a": "1", "b": "1"}, {"a": "1", "b": "2"}]), "never name {{ b }}"),
        *(
            (request("{{ a }}", sweep={"a": values}), "has the one value")
            for values in (["0-9"], "1 2 3", "1;2", "range(10)", "0:9:2", "0.1-0.5", "1e-4..1e-2")
        ),
        (request("日" * 50_000), "150,000 bytes"),
        (
            request("{{ a }}", env={"A": "{{ a }}{{ a }}"}, sweep={"a": ["x" * 70_000]}),
            "'env.A' has a text of",
        ),
        (request(max_parallel=2), "this is one job"),
    ],
)
def test_a_bad_sweep_is_refused_with_its_cause(sweep, said):
    with pytest.raises(Refusal) as refused:
        expand(sweep)
    assert said in refused.value.message
