"""The base pod: what KubeSpawner builds from the operator's settings and hooks, for a dev pod or a job."""

import asyncio
import inspect
from typing import Any

from jupyterhub.utils import maybe_future

from devpod_spawner.control.workloads import BasePod
from devpod_spawner.core.api.requests import PodOptions
from devpod_spawner.core.containers import put_main_first
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.hardware.profile_gpus import take_gpus
from devpod_spawner.core.manifests.parts import set_env
from devpod_spawner.core.objects import Obj
from devpod_spawner.core.settings.devpod import Settings
from devpod_spawner.core.users.accounts import account_of, under_account
from devpod_spawner.core.users.git_author import git_variables
from devpod_spawner.core.users.people import Person
from devpod_spawner.hub.config import options
from devpod_spawner.hub.config.homes import hand_home_over, home_claim_names
from devpod_spawner.hub.config.profiles import slugs_with_gpus
from devpod_spawner.hub.plugin import Plugin

_HOOK_SECONDS = 20


async def build_base_pod(spawner: Any) -> tuple[BasePod, PodOptions]:
    """Check the spawner's user options, and return its base pod with those options that are ours."""
    plugin: Plugin = spawner.plugin
    settings, profiles = plugin.settings, await options.profiles_of(spawner)
    chosen = options.own_options(spawner.user_options, profiles, others_allowed=spawner.has_options_hook)
    try:
        await spawner.load_user_options()
    except ValueError as error:
        raise Refusal("no_such_profile", str(error)) from None
    pod = await spawner.get_pod_manifest()
    if spawner.modify_pod_hook:
        pod = await maybe_future(spawner.modify_pod_hook(spawner, pod))
    base = spawner.api.api_client.sanitize_for_serialization(pod)
    put_main_first(base)
    base["spec"].setdefault("terminationGracePeriodSeconds", spawner.delete_grace_period)
    hand_home_over(base, spawner, plugin.home, settings)
    person = await plugin.person(spawner.user, spawner)
    if author := git_variables(person, plugin.services.access.record(person.owner).author):
        set_env(base["spec"]["containers"][0], author)
    base, gpus = await _with_users_ids(base, spawner, person, settings), None
    is_filtered_by_a_hook = spawner.profile_list != spawner.configured_profiles
    if settings.gpus_follow_profiles or (settings.gpus_follow_profiles is None and is_filtered_by_a_hook):
        base, gpus = take_gpus(base, settings, slugs_with_gpus(profiles, settings))
    homes, persist = home_claim_names(spawner.user), chosen.persist is not False
    usual = spawner.configured_placement["node_selector"].items()
    selector = dict(base["spec"].get("nodeSelector", {}).items() - usual)
    base_pod = BasePod(
        person, spawner.name, base, homes, chosen.disk, persist, profile_gpus=gpus, profile_selector=selector
    )
    return base_pod, chosen


async def _with_users_ids(base: Obj, spawner: Any, person: Person, settings: Settings) -> Obj:
    answer = None
    if settings.account_hook:
        try:
            async with asyncio.timeout(_HOOK_SECONDS):
                answer = settings.account_hook(spawner)
                answer = await answer if inspect.isawaitable(answer) else answer
        except Exception:
            # Never the default uid instead: it would leave files that the user cannot change.
            spawner.log.exception("DevPod.account_hook failed for %s", person.name)
            raise Refusal(
                "account_unavailable",
                "The hub cannot look up your uid just now. Try again, or ask your administrator to see its log.",
            ) from None
    return under_account(base, account_of(person, settings.accounts, answer))
