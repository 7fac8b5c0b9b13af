"""Jobs that wait for an environment or for data, against a scripted API server."""

import json

import pytest

from devpod_spawner.control.context import now
from devpod_spawner.control.job_rows import save_states, status_of
from devpod_spawner.core.api.requests import ListJobs, SubmitJob
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.jobs.outcome import Outcome
from devpod_spawner.core.jobs.python_env import build_key
from devpod_spawner.core.objects import pod_requests
from devpod_spawner.store import jobs as stored
from tests.control import test_dependencies
from tests.control.test_dependencies import end, new, submit
from tests.control.test_own_failures import passes
from tests.core.values import ADA, GPU, H100

cluster, gated_jobs = test_dependencies.cluster, test_dependencies.jobs

LISTED = {"snapshot": {"digest": "a" * 64}, "python_env": {"file": "uv.lock", "digest": "b" * 64}}
EDITED = LISTED | {"snapshot": {"digest": "c" * 64}}
DATA = [{"name": "set", "url": "s3://lab/set"}]


@pytest.fixture
async def jobs(cluster, gated_jobs):
    await put_nodes(cluster, "")
    return gated_jobs


async def put_nodes(cluster, prefix, **spec):
    """With the labels that a kubelet gives."""
    for name in "ab":
        node = cluster.objects["nodes", name]
        labels = H100 | {"kubernetes.io/hostname": prefix + name, "kubernetes.io/arch": "amd64"}
        cluster.put("nodes", node | {"metadata": {"name": name, "labels": labels}, "spec": spec})
    await cluster.refresh()


async def waiting(cluster):
    """The waiting jobs, with a `*` on each that its preparation holds back."""
    await passes(cluster)
    records = cluster.services.queue.records
    gates, records.gates = records.gates, []
    items, records.gates = await records.items(), gates
    return {item.id + "*" * bool(item.stalled) for item in items}


async def fail(cluster, job_id, **status):
    row = await cluster.services.jobs.row(job_id)
    failed = status_of(row).with_outcome(Outcome("failed", "environment_failed", "No such package."), now())
    await save_states(cluster.services.context, "failed", {row: failed.model_copy(update=status)})
    await passes(cluster)


async def test_one_preparation_serves_all_trials_and_later_jobs_with_the_same_packages(cluster, jobs):
    await submit(jobs, new("s", command="x {{ n }}", sweep={"n": "1,2"}, nodes=2, **LISTED))
    assert await waiting(cluster) == {"s-1*", "s-2*", "s-prepare"}
    _, template = await cluster.services.context.db.run(
        stored.request_and_template, await jobs.row("s-prepare")
    )
    assert "nvidia.com/gpu" not in pod_requests(template["pod"]["spec"])
    assert "uv.lock" in json.dumps(template["pod"])
    await end(cluster, "s-prepare", "succeeded")
    await submit(jobs, new("same", **EDITED))
    await submit(jobs, new("other", setup="pip install rich", **LISTED))
    assert await waiting(cluster) == {"s-1", "s-2", "same", "other*", "other-prepare"}
    assert {job.id for job in await jobs.of_owner(ADA.owner, ListJobs())} == {"s", "same", "other"}

    await fail(cluster, "same", launches=1)
    await submit(jobs, new("again", **LISTED))
    assert "again-prepare" in await waiting(cluster)


async def test_a_failed_build_ends_the_whole_sweep_with_its_lines(cluster, jobs):
    await submit(jobs, new("s", command="x $N", env={"N": "{{ n }}"}, sweep={"n": "1,2,3"}, **LISTED))
    await jobs.cancel(["s-3"], "Not this one.")
    assert await waiting(cluster) == {"s-1*", "s-2*", "s-prepare"}
    await fail(cluster, "s-prepare", last_lines=["no solution"])
    sweep, trial = await jobs.get("s"), await jobs.get("s-2")
    assert (sweep.state, sweep.last_lines) == ("failed", ["no solution"])
    assert sweep.trial_counts == {"failed": 2, "cancelled": 1}
    assert (trial.reason, trial.message) == ("environment_failed", "No such package. It used no GPU time.")


async def test_data_is_staged_after_the_job_that_makes_it_and_a_cancel_ends_that(cluster, jobs):
    volumes = cluster.services.context.settings.volumes
    volumes["data"] = volumes["workspace"].model_copy(update={"mount_path": "/data"})
    await submit(jobs, new("a"))
    await submit(jobs, new("b", after=["a"], data=DATA))
    assert await waiting(cluster) == {"a"}
    await end(cluster, "a", "succeeded")
    assert await waiting(cluster) == {"b*", "b-prepare"}
    await jobs.cancel(["b"], "No more.")
    assert (await waiting(cluster), (await jobs.get("b-prepare")).state) == (set(), "cancelled")


async def test_with_only_tainted_gpu_nodes_it_runs_on_one_and_is_dropped_once_they_have_gone(cluster, jobs):
    taints = [{"key": GPU, "effect": "NoSchedule"}]
    await put_nodes(cluster, "old-", taints=taints)
    await submit(jobs, new("a", **LISTED))
    await submit(jobs, new("b", after_any=["a"], setup="make", **LISTED))
    assert await waiting(cluster) == {"a*", "a-prepare"}
    row = await jobs.row("a-prepare")
    _, template = await cluster.services.context.db.run(stored.request_and_template, row)
    assert GPU in [each["key"] for each in template["pod"]["spec"]["tolerations"]]

    await put_nodes(cluster, "new-", taints=taints)
    await end(cluster, "a", "cancelled")
    assert await waiting(cluster) == {"b"}


async def test_no_preparation_runs_where_it_would_save_no_gpu_time(cluster, jobs):
    await submit(jobs, new("cpu", gpu="cpu", **LISTED))
    await submit(jobs, new("venv", python_env={"folder": "/workspace/venv"}))
    assert await waiting(cluster) == {"cpu", "venv"}
    with pytest.raises(Refusal, match="in one pod alone"):
        await submit(jobs, new("lost", python_env={"folder": "/tmp/venv"}))


@pytest.mark.parametrize(
    ("setup", "is_shared"),
    [
        (None, True),
        (
            "pip install flash-attn --no-build-isolation && uv pip install -U 'a[b]>=1,<2' git+https://h/a",
            True,
        ),
        *((text, False) for text in ("make", "pip install .", "pip install -e a", "pip install -r more.txt")),
        *((text, False) for text in ("pip install a.whl", "pip install a/", "pip install $(cat list)")),
        ("pip install a\nbash setup.sh", False),
    ],
)
def test_edited_code_shares_an_environment_only_if_the_build_cannot_read_it(setup, is_shared):
    def key(image="i", **asked):
        return build_key(SubmitJob(command=["x"], setup=setup, **asked), image, "job")

    assert (key(**LISTED) == key(**EDITED)) == is_shared
    assert key(**LISTED) != key("other", **LISTED)


@pytest.mark.parametrize(
    ("name", "counts"),
    [("TORCH_CUDA_ARCH_LIST", True), ("PIP_INDEX_URL", True), ("VERSION", True), ("SEED", False)],
)
def test_a_variable_makes_another_environment_only_if_a_build_may_read_it(name, counts):
    def key(value):
        asked = SubmitJob(command=["x"], setup="pip install a==$VERSION", env={name: value}, **LISTED)
        return build_key(asked, "image", "job")

    assert (key("1") != key("2")) == counts
