"""Jobs that wait for an environment or for data, against a scripted API server."""

import json
from types import SimpleNamespace

import pytest
from sqlalchemy import delete

from devpod_spawner.cluster.cache import Cluster
from devpod_spawner.control.context import Context, now
from devpod_spawner.control.job_rows import save_states, status_of
from devpod_spawner.control.services import Services
from devpod_spawner.core.api.requests import ListJobs, SubmitJob
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.jobs.outcome import Outcome
from devpod_spawner.core.jobs.python_env import build_key
from devpod_spawner.core.objects import pod_requests
from devpod_spawner.core.queue.checks import waiting_under
from devpod_spawner.store import jobs as stored
from devpod_spawner.store.models import Job
from tests.control import test_dependencies
from tests.control.test_dependencies import end, new, submit
from tests.control.test_own_failures import passes
from tests.core.values import ADA, GPU, H100

cluster, gated_jobs = test_dependencies.cluster, test_dependencies.jobs

LISTED = {"snapshot": {"digest": "a" * 64}, "python_env": {"file": "uv.lock", "digest": "b" * 64}}
EDITED = LISTED | {"snapshot": {"digest": "c" * 64}}
DATA = [{"name": "set", "url": "s3://lab/set"}]
LAUNCH = "devpod-job-a-prepare-r1"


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


async def restart(cluster, change=None):
    """A new hub on the same database, which `change` first makes into an older one."""
    old = cluster.services.context
    if change:
        await old.db.run(change)
    await cluster.stop_watching()
    cluster.services = Services(Context(old.settings, Cluster(old.cluster.api, old.settings), old.db))
    cluster.services.queue.records.gates[:] = [lambda _: Refusal("closed", "Not now.")]
    await cluster.refresh()


async def launch_the_preparation(cluster):
    cluster.services.queue.records.gates.clear()
    await passes(cluster, 2)
    assert launches(cluster) == [LAUNCH]
    cluster.objects["jobs", LAUNCH]["metadata"]["creationTimestamp"] = now().isoformat()


def launches(cluster):
    return [name for kind, name in cluster.objects if kind == "jobs"]


def forget(*job_ids):
    return lambda session: session.execute(delete(Job).where(Job.id.in_(job_ids)))


@pytest.mark.parametrize("lost", [(), ("a-prepare",)], ids=["restart", "restore"])
async def test_a_new_hub_follows_the_build_that_is_under_way(cluster, jobs, lost):
    await submit(jobs, new("a", **LISTED))
    await launch_the_preparation(cluster)
    await restart(cluster, forget(*lost))
    assert await waiting(cluster) == {"a*"}
    assert (await cluster.services.jobs.get("a-prepare")).state == "starting"
    assert (launches(cluster), cluster.written("DELETE")) == ([LAUNCH], [])
    await end(cluster, "a-prepare", "succeeded")
    assert await waiting(cluster) == {"a"}


async def test_a_backup_from_before_a_jobs_release_does_not_cost_it_its_build(cluster, jobs):
    await submit(jobs, new("first", gpu="cpu"))
    backup = {(await submit(jobs, new("a", after=["first"], **LISTED))).id: status_of(await jobs.row("a"))}
    await end(cluster, "first", "succeeded")
    await launch_the_preparation(cluster)
    await cluster.services.context.db.run(stored.save_all, "queued", backup)
    await restart(cluster, forget("a-prepare"))
    await passes(cluster)
    assert await waiting(cluster) == {"a*"}
    assert (await cluster.services.jobs.row("a-prepare")).cancel_message is None


async def test_a_build_whose_job_a_restore_has_lost_is_stopped(cluster, jobs):
    await submit(jobs, new("a", **LISTED))
    await launch_the_preparation(cluster)
    await restart(cluster, forget("a", "a-prepare"))
    await passes(cluster)
    assert (await cluster.services.jobs.row("a-prepare")).cancel_message


async def test_a_preparation_is_no_second_job_to_quotas_admins_or_metrics(cluster, jobs):
    services = cluster.services
    await submit(jobs, new("a", **LISTED))
    assert await waiting(cluster) == {"a*", "a-prepare"}
    state, items = await services.queue.cluster_state([ADA.owner]), await services.queue.records.items()
    assert waiting_under(SimpleNamespace(covers=lambda _: True), items, state) == 1
    assert [job.id for _, job in await jobs.active()] == ["a"]
    await fail(cluster, "a-prepare")
    samples = (each for family in services.context.meters.collect([]) for each in family.samples)
    assert sum(each.value for each in samples if "failed" in each.labels.values()) == 1


@pytest.mark.parametrize(
    "asked", [{"setup": "pip install a=={{ n }}"}, {"setup": "pip install a==$N", "env": {"N": "{{ n }}"}}]
)
async def test_trials_cannot_ask_for_builds_that_differ(jobs, asked):
    with pytest.raises(Refusal, match="share one environment"):
        await submit(jobs, new("s", gpu="cpu", command="x {{ n }}", sweep={"n": "1,2"}, **asked))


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
