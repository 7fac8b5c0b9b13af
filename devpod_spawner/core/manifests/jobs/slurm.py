"""What the pods of a job get with the launcher `slurm`, and no other job's do."""

from devpod_spawner.core.api.requests import SubmitJob
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.manifests.parts import set_env
from devpod_spawner.core.objects import Obj, container_requests
from devpod_spawner.core.pods.variables import MOST_ENTRY_BYTES
from devpod_spawner.core.units import MIB


def is_slurm(request: SubmitJob) -> bool:
    return request.launcher.lower() == "slurm"


def check_batch_script(request: SubmitJob) -> None:
    if request.batch_script is None:
        return
    if not is_slurm(request):
        message = "An sbatch script starts its own processes, with srun. Leave the launcher as slurm."
        raise Refusal("bad_request", message, "launcher")
    if (size := len(request.batch_script.encode())) > MOST_ENTRY_BYTES:
        message = (
            f"The script has {size:,} bytes, and the limit is 127 KiB. Move a part to a file that it runs."
        )
        raise Refusal("too_large", message, "batch_script")


def add_slurm(spec: Obj, request: SubmitJob, srun_key: str, domain: str | None) -> None:
    """Add the script, and what only the hub knows of Slurm's variables. `domain` is that of the ranks' names."""
    main = spec["containers"][0]
    requests = container_requests(main)
    variables = {
        "SLURM_JOB_NAME": request.name or "sbatch",
        "SLURM_CPUS_ON_NODE": str(max(1, requests["cpu"] // 1000)),
        "SLURM_MEM_PER_NODE": str(requests["memory"] // MIB),
        "DEVPOD_SRUN_KEY": srun_key,
    }
    if any(
        volume["name"] == "devpod-scratch" for volume in spec["volumes"]
    ):  # not a hub's own, shared /scratch
        variables["SLURM_TMPDIR"] = "/scratch/tmp-slurm"
    if request.batch_script is not None:
        variables["DEVPOD_BATCH_SCRIPT"] = request.batch_script
    set_env(main, variables)
    if domain:  # scripts pass `hostname` around as the master's address
        spec.setdefault("dnsConfig", {}).setdefault("searches", []).insert(0, domain)
