"""Users' pods for the policy tests, with the labels and ports that the hub's code gives them."""

from datetime import timedelta

from devpod_spawner.core.api.requests import SubmitJob
from devpod_spawner.core.launchers import BUILT_IN
from devpod_spawner.core.manifests.dev_pod import dev_pod_manifest
from devpod_spawner.core.manifests.files_pod import files_pod_manifest
from devpod_spawner.core.manifests.jobs.launch import JobLaunch, companions, job_manifest
from devpod_spawner.core.manifests.jobs.template import job_template
from devpod_spawner.core.manifests.workload import Workload
from devpod_spawner.core.settings.devpod import Settings
from devpod_spawner.core.storage.disks import plan_disks
from devpod_spawner.core.users.people import Person
from tests.helm.charts import one

# What KubeSpawner starts from under the JupyterHub chart. tests/z2jh checks the live pods too.
_BASE = {
    "metadata": {
        "name": "jupyter",
        "labels": {
            "app": "jupyterhub",
            "release": "test",
            "component": "singleuser-server",
            "hub.jupyter.org/network-access-hub": "true",
        },
    },
    "spec": {
        "containers": [{"name": "notebook", "ports": [{"name": "notebook-port", "containerPort": 8888}]}]
    },
}


def dev_pod(user):
    return dev_pod_manifest(_BASE, _workload(user), server="", ticket_key="key", expires_at=None)


def job(user, job_id):
    """A job of two nodes with a collector: a rank's pod, the collector, and the hub's policy for them."""
    request = SubmitJob(command=["true"], nodes=2)
    template = job_template(_BASE, _workload(user), request, claims={}, ticket_key="key")
    template.collector = files_pod(user)
    launch = JobLaunch(job_id, request, template, BUILT_IN["plain"], timedelta(minutes=1))
    manifest = job_manifest(launch)
    made = companions(launch, manifest)
    return manifest, one(made, "Pod"), one(made, "NetworkPolicy")


def files_pod(user):
    return files_pod_manifest(_BASE, _workload(user), "key", [])


def _workload(user):
    settings, person = Settings(ssh={"image": "sshd"}), Person(user, user)
    return Workload(settings, person, None, "image", plan_disks(settings, person, "", {}, []))
