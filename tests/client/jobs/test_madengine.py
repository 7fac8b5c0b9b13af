import json

import pytest

from devpod_spawner.client import Client, DevPodError
from devpod_spawner.client.jobs.files.loading import parse
from devpod_spawner.core.api.requests import SubmitJob
from tests.client.scripted import ctl, gpu

AMD = gpu(name="mi300x", resource="amd.com/gpu")
CONFIG = {
    "_why": {"any": ["shape"]},
    "gpu_vendor": "AMD",
    "deploy": "k8s",
    "k8s": {
        "_note": "on the cluster",
        "gpu_count": 4,
        "cpu": 12,
        "cpu_limit": "24",
        "memory": "40Gi",
        "memory_limit": "1Ti",
        "backoff_limit": 2,
        "image_pull_policy": "IfNotPresent",
        "node_selector": {"_note": 1, "rack": "b"},
        "tolerations": [{"_note": 1, "key": "spot", "operator": "Exists"}],
        "data_pvc": None,
    },
    "distributed": {
        "enabled": True,
        "launcher": "megatron",
        "nnodes": 3,
        "nproc_per_node": 4,
        "master_port": 23456,
    },
    "env_vars": {"_note": ["x"], "A": 1},
    "docker_env_vars": {"B": "2"},
    "context": {"env_vars": {"C": "3"}},
}


def imported(config):
    return parse("mad.json", json.dumps(config, indent=1).encode())


@pytest.fixture
def request_for(signed_in, home):
    def dry_run(config, offered=(AMD,), **options):
        (home / "mad.json").write_text(json.dumps(config))
        signed_in.routes |= {"GET gpus": list(offered), "POST jobs": {"manifests": [], "warnings": []}}
        Client().run_manifests(["train.py"], file="mad.json", **options)
        return SubmitJob(**signed_in.requests[-1].body).model_dump(exclude_unset=True, exclude={"dry_run"})

    return dry_run


def test_what_has_a_meaning_here_is_honoured(request_for):
    assert imported(CONFIG).notes == []
    assert request_for(CONFIG, [gpu(), AMD]) == {
        "command": ["train.py"],
        "gpu": "mi300x:4",
        "nodes": 3,
        "launcher": "megatron",
        "nproc_per_node": 4,
        "master_port": 23456,
        "retries": 2,
        "cpu": "12",
        "cpu_limit": "24",
        "memory": "40Gi",
        "memory_limit": "1Ti",
        "image_pull_policy": "IfNotPresent",
        "node_selector": {"rack": "b"},
        "tolerations": [{"key": "spot", "operator": "Exists"}],
        "env": {"A": "1", "B": "2", "C": "3"},
    }


@pytest.mark.parametrize(
    "key",
    [
        *("guest_os", "debug", "tools", "context.pre_scripts", "surprise", "k8s.gpu_cuont", "k8s.namespace"),
        *("k8s.kubeconfig", "k8s.context", "k8s.host_ipc", "k8s.recreate_shared_data_pvc", "k8s.results_pvc"),
        *(
            "k8s.ttl_seconds_after_finished",
            "k8s.allow_privileged_profiling",
            "k8s.storage_class",
            "k8s.data_layout",
        ),
        *("k8s.results_layout", "k8s.results_storage_size", "k8s.secrets.strategy", "k8s.secrets.other"),
        *("distributed.enabled", "distributed.backend", "distributed.primus.config_path"),
        "distributed.sglang_disagg.decode_nodes",
    ],
)
def test_every_other_key_is_reported_and_changes_nothing(key):
    value = True
    for part in reversed(key.split(".")):
        value = {part: value}
    job = imported({"gpu_vendor": "AMD", **value})
    [note] = job.notes
    assert f"{key}: Not used: " in note
    assert job.options == imported({"gpu_vendor": "AMD"}).options


@pytest.mark.parametrize(
    ("config", "options", "note"),
    [
        ({"kubernetes": {"gpu_count": 8}}, {"launcher": "torchrun"}, "as in madengine"),
        ({"k8s": {"memory": "1Ti", "memory_limit": "128Gi"}}, {"memory_limit": "1Ti"}, "Raised"),
        ({"k8s": {"data_pvc": "sets"}}, {"data": [{"name": "sets", "claim": "sets"}]}, "/data/sets"),
        ({"k8s": {"results_layout": "per_pod", "results_storage_size": "5Gi"}}, {"scratch": "5Gi"}, ""),
        ({"k8s": {"tolerations": [{"operator": "Exists"}]}}, {"tolerations": []}, "must name its key"),
        (
            {"k8s": {"tolerations": [{"key": "a", "tolerationSeconds": 5}]}},
            {"tolerations": [{"key": "a"}]},
            "Seconds",
        ),
        ({"env_vars": {"A": None, "B": "1"}}, {"env": {"B": "1"}}, ""),
        ({"env_vars": {"A": "1"}, "docker_env_vars": {"A": "2"}}, {"env": {"A": "1"}}, "also set"),
        (
            {"k8s": {}, "command": "train.py -v", "image": "rocm"},
            {"command": "train.py -v", "image": "rocm"},
            "",
        ),
        (
            {
                "distributed": {
                    "launcher": "primus",
                    "primus": {"config_path": "x.yaml", "cli_extra": "--steps 5"},
                }
            },
            {"command": "train pretrain --config x.yaml --steps 5"},
            "",
        ),
    ],
)
def test_what_is_translated(config, options, note):
    job = imported(config)
    assert job.options | options == job.options
    assert note in "".join(job.notes)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"slurm": {}}, "line 2: slurm"),
        ({"deploy": "local"}, "line 2: deploy"),
        ({"k8s": {"gpu_count": "many"}}, "line 3: k8s.gpu_count: Expected a whole number"),
        ({"k8s": []}, "line 2: k8s"),
        ({"distributed": {"launcher": "sglang-disagg"}}, "line 3: distributed.launcher"),
    ],
)
def test_what_cannot_run_is_refused(config, message):
    with pytest.raises(DevPodError, match=message):
        imported(config)


@pytest.mark.parametrize(
    ("flag", "gpus", "processes"), [("H100", "h100:4", 4), ("h100:2", "h100:2", None), ("cpu", "cpu", 4)]
)
def test_the_gpu_flag_wins_and_borrows_the_count(request_for, flag, gpus, processes):
    request = request_for(CONFIG, [gpu(), AMD], gpu=flag)
    assert (request["gpu"], request.get("nproc_per_node")) == (gpus, processes)


def test_with_no_count_each_process_gets_a_gpu(request_for):
    request = request_for({"k8s": {"gpu_count": None}, "distributed": {"nproc_per_node": 2}})
    assert (request["gpu"], request["nproc_per_node"], request["launcher"]) == ("mi300x:2", 2, "torchrun")


def test_a_type_is_chosen_only_where_there_is_no_choice(request_for, capsys):
    assert request_for(CONFIG, [gpu()])["gpu"] == "h100:4"
    assert "gpu_vendor: Not used" in capsys.readouterr().err
    with pytest.raises(DevPodError, match="--gpu with one of: h100, t4"):
        request_for(CONFIG, [gpu(), gpu(name="t4")])


def test_it_asks_for_the_command(signed_in):
    assert "names no command" in ctl("run", "-f", "-", input=json.dumps(CONFIG), code=2).stderr
