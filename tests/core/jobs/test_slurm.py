import pytest

from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.launchers import BUILT_IN
from devpod_spawner.core.manifests.jobs.launch import job_manifest
from devpod_spawner.core.manifests.masking import MASK, masked
from tests.core.jobs.values import launch

RUN = {"srun_key": "k" * 64, "service_domain": "lab.svc.cluster.local"}


def pod_of(launcher, **asked):
    job = launch(launcher=BUILT_IN[launcher], run=RUN, gpu="h100", **asked)
    request = job.request.model_copy(update={"launcher": launcher})
    return job_manifest(type(job)(**vars(job) | {"request": request}))["spec"]["template"]["spec"]


def test_only_the_slurm_launcher_brings_slurms_variables_and_a_dry_run_hides_its_key():
    assert "SLURM" not in str(pod_of("plain"))
    main = masked(pod_of("slurm", cpu="6", name="ddp"))["containers"][0]
    variables = {each["name"]: each.get("value") for each in main["env"]}
    assert (variables["SLURM_CPUS_ON_NODE"], variables["SLURM_JOB_NAME"]) == ("6", "ddp")
    assert variables["DEVPOD_SRUN_KEY"] == MASK


def test_a_scripts_temporary_folder_is_on_its_scratch_disk():
    assert {"name": "SLURM_TMPDIR", "value": "/scratch/tmp-slurm"} in pod_of("slurm", scratch="1Gi")[
        "containers"
    ][0]["env"]


def test_a_script_is_refused_under_another_launcher():
    with pytest.raises(Refusal, match="Leave the launcher as slurm"):
        launch(batch_script="srun hostname")
