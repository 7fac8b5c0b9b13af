"""What ./scripts/demo does on an existing cluster."""

import shutil
import urllib.request
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sandbox.access import Access
from sandbox.console import say, step
from sandbox.control import NotRunning
from sandbox.errors import SandboxError
from sandbox.external import cluster, forwarder, gpus, images, pods, state
from sandbox.external.state import Plan
from sandbox.host.tools import client_tools
from sandbox.kubectl import Kubectl
from sandbox.layout import user_cache
from sandbox.ports import Ports, url
from sandbox.process import wait_for


def client_dir() -> Path:
    return state.folder()


def is_active() -> bool:
    """Whether the demo is on an existing cluster: from a start with --kubeconfig until the next reset."""
    return state.kubeconfig().exists()


def start(
    kubeconfig: Path | None, *, port: int, config_file: Path | None, detach: bool, registry: str | None
) -> None:
    """Start the demo, by default in the same cluster as before. Unless `detach`, wait until it is stopped."""
    state.folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    kubectl = _kubectl()
    process = forwarder.start(kubectl.clients / "kubectl", Ports.starting_at(port))
    stays = False
    try:
        cluster.remember(kubectl.clients, kubeconfig or state.kubeconfig())
        _set_up(kubectl, port, registry)
        try:
            restart_hub(config_file)
        except pods.HubFailed as error:
            say(f"{error}\nThe rest is still up: fix that and run ./scripts/demo restart-hub, or stop.")
            if stays := detach:
                raise SystemExit(1) from None
        else:
            _announce(detach)
            stays = detach
        if not detach:
            process.wait()
            stays = True  # whoever stopped the forwarder is stopping the pods
    finally:
        if not stays:
            with suppress(SandboxError):  # it would hide the first error
                stop()


def stop() -> None:
    forwarder.stop()
    if is_active():
        with step("Stopping the demo's pods"):
            pods.stop(_kubectl())


def reset() -> None:
    forwarder.stop()
    try:
        with step(f"Removing the namespace {state.namespace()}"):
            cluster.uninstall(_kubectl())
    except cluster.Unreachable as error:
        # A deleted cluster must not hold the demo for ever.
        shutil.rmtree(state.folder())
        raise SandboxError(
            f"{error}\nThat cluster is now forgotten. If it still exists, start the demo in it and reset."
        ) from None
    shutil.rmtree(state.folder())


def restart_hub(config_file: Path | None) -> None:
    """Restart the hub with extra config. With no file, the last one that worked stays."""
    require_running()
    kubectl, plan = _kubectl(), Plan.load()
    plan = replace(plan, config_file=str(config_file) if config_file else plan.config_file)
    if plan.config_file and not Path(plan.config_file).exists():
        raise SandboxError(f"{plan.config_file} is gone. Pass another with --set, or /dev/null for none.")
    ports = Ports.starting_at(plan.port)
    with step("Starting the hub"):
        plan = pods.restart_hub(kubectl, plan)
        plan.save()
        address = url(ports.hub) + plan.routing.base_url.rstrip("/")
        wait_for(lambda: _answers(f"{address}/hub/health"), f"the hub (see {state.folder()}/forwarder.log)")
    Access(address, url(ports.github), state.namespace(), state.kubeconfig(), kubectl.clients).save(
        client_dir()
    )


def require_running() -> None:
    if not (forwarder.is_running() and Plan.exists()):
        raise NotRunning


def _set_up(kubectl: Kubectl, port: int, registry: str | None) -> None:
    nodes = cluster.nodes(kubectl)
    simulated = not gpus.has_gpus(nodes, state.namespace())
    config = cluster.hub_config(kubectl, cluster.choose_storage(kubectl), simulated=simulated)
    registry = registry or (Plan.load().registry if Plan.exists() else None)
    plan = Plan(port, registry, images.provide(nodes, registry, cuda=not simulated), config)
    if simulated:
        with step("The cluster has no GPUs. Giving each node 8 simulated H100s, until reset"):
            gpus.simulate(kubectl, nodes, state.namespace())
    with step(f"Starting the proxy and the stand-in GitHub in the namespace {state.namespace()}"):
        cluster.install(kubectl)
        pods.start_helpers(kubectl, plan)
    plan.save()


def _announce(detached: bool) -> None:
    print(f"\nThe demo is running at {Access.load(client_dir()).url}/\n", flush=True)
    say(
        "  Sign in under any name; `admin` is the administrator. GitHub is simulated.\n"
        '  In a terminal:  eval "$(./scripts/demo env ada)"; devpodctl gpus\n'
        "  Logs:           kubectl logs hub, in that terminal\n"
        f"  To stop:        {'./scripts/demo stop' if detached else 'Ctrl-C'}"
    )


def _kubectl() -> Kubectl:
    return Kubectl(client_tools(user_cache()), state.kubeconfig())


def _answers(address: str) -> bool:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with suppress(OSError), direct.open(address, timeout=10):
        return True
    return False
