"""The cluster as its administrator sees it, and the namespaces that hubs run in."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from sandbox.layout import REPO
from sandbox.process import run

NAMESPACE = "devpod"
# kubectl ends too soon to gain from more threads or from collecting garbage.
_BRIEF_GO = {"GOMAXPROCS": "1", "GOGC": "1000"}


@dataclass(frozen=True)
class Kubectl:
    """Runs kubectl and helm with one kubeconfig."""

    clients: Path
    kubeconfig: Path

    def __call__(self, *arguments: str, input: str | None = None, check: bool = True) -> str:
        options = (f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.kubeconfig.parent / 'kube-cache'}")
        env = {**_BRIEF_GO, **os.environ}
        return run(self.clients / "kubectl", *options, *arguments, input=input, env=env, check=check)

    def get(self, *arguments: str) -> Any:
        return json.loads(self("get", "--output=json", *arguments))

    def apply(self, *objects: dict[str, Any]) -> None:
        self._apply(yaml.safe_dump_all(objects))

    def create_hub_namespace(self, namespace: str, kubeconfig: Path) -> None:
        """Make a `restricted` namespace, and a kubeconfig for it that has the chart's rights and no more."""
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.apply(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace, "labels": labels}},
            # Pods are refused until this exists, and its controller takes a moment.
            {
                "apiVersion": "v1",
                "kind": "ServiceAccount",
                "metadata": {"name": "default", "namespace": namespace},
            },
        )
        self.install_chart(namespace)
        token = self("create", "token", "hub", f"--namespace={namespace}", "--duration=8760h").strip()
        cluster = yaml.safe_load(self.kubeconfig.read_text())["clusters"][0]["cluster"]
        write_kubeconfig(kubeconfig, cluster, {"token": token}, namespace)

    def install_chart(self, namespace: str, values: Mapping[str, Any] = {}) -> None:
        """Give the namespace the companion chart's rights and NetworkPolicies."""
        helm = (self.clients / "helm", "template", "devpod", REPO / "chart", f"--namespace={namespace}")
        self._apply(run(*helm, "--set=serviceAccount.create=true", "--values=-", input=json.dumps(values)))

    def _apply(self, manifests: str) -> None:
        self(
            "apply", "--server-side", "--force-conflicts", "--validate=false", "--filename=-", input=manifests
        )


def write_kubeconfig(path: Path, cluster: dict[str, str], user: dict[str, str], namespace: str) -> None:
    context = {"cluster": "sandbox", "user": "sandbox", "namespace": namespace}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "sandbox", "cluster": cluster}],
        "users": [{"name": "sandbox", "user": user}],
        "contexts": [{"name": "sandbox", "context": context}],
        "current-context": "sandbox",
    }
    path.touch(0o600)
    path.write_text(yaml.safe_dump(config))
