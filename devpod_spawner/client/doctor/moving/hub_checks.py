"""What the move means for sign-in, the hub's own settings and the operator's Python."""

from collections.abc import Iterator
from typing import Any

from ...models.doctor import Finding
from ..findings import Check
from .move import BASE, GUIDE, OUR_CONFIG, Move
from .values import Values, at, entries

_SIGN_IN, _HUB, _CODE, _REPLACED = map(Check, ("sign_in", "hub_settings", "extra_config", "replaced"))
_GITHUB = ("github", "oauthenticator.github.GitHubOAuthenticator", "oauthenticator.GitHubOAuthenticator")
_OURS = ("devpod-github", "devpod_spawner.hub.authenticator.DevPodGitHubAuthenticator")
_REPLACEABLE = ("devpod", "kubespawner", "kubespawner.KubeSpawner", "kubespawner.spawner.KubeSpawner")
UNSUPPORTED = ("enable_user_namespaces", "services_enabled", "options_form", "options_from_form")
TOO_MUCH_FOR_A_POD = {"inherit", "all", "self", "tokens", "admin-ui", "admin:users", "custom:devpod:keys"}
_HOOKS = r"\b(pre_spawn_hook|modify_pod_hook|auth_state_hook|pre_spawn_start)\b"
_AUTHENTICATOR = "hub.config.JupyterHub.authenticator_class"


def check(move: Move) -> Iterator[Finding]:
    for part in (_sign_in, _groups, _settings, _scopes, _code, _replaced):
        yield from part(move)


def _sign_in(move: Move) -> Iterator[Finding]:
    old, new = at(move.old, _AUTHENTICATOR, "dummy"), at(move.new, _AUTHENTICATOR, "")
    if old == new or not move.old or any(move.in_code(r"authenticator_class\s*=[^=]")):
        yield _SIGN_IN.ok("The authenticator stays, and so do the user names.")
    elif old in _GITHUB and new in _OURS:
        yield _SIGN_IN.warning(
            "authenticator_changes",
            "devpod-github takes the place of GitHubOAuthenticator, with its settings and the same user names. "
            "It makes teams into groups, and without load_groups a sign-in removes a user's other groups.",
            f"To keep things as they are, repeat {_AUTHENTICATOR} in site.yaml.",
        )
    else:
        yield _SIGN_IN.fault(
            "authenticator_replaced",
            "Your authenticator is replaced, so users may get other names, and then not find their homes.",
            f"Repeat {_AUTHENTICATOR} in site.yaml, and remove the GitHub section there.",
        )


def _groups(move: Move) -> Iterator[Finding]:
    if not at(move.new, "hub.config.JupyterHub.load_groups"):
        return
    is_ours = at(move.new, _AUTHENTICATOR) in _OURS
    sections = ("Authenticator", "OAuthenticator", "GitHubOAuthenticator", "DevPodGitHubAuthenticator")
    if is_ours and any(at(move.new, f"hub.config.{each}.manage_groups") is True for each in sections):
        yield _SIGN_IN.fault(
            "groups_managed_twice",
            "JupyterHub does not start with both load_groups and manage_groups.",
            "Remove manage_groups. Teams become groups without it.",
        )
    else:
        yield _SIGN_IN.ok("The groups of load_groups stay, and quotas and GPU types can name them.")


def _settings(move: Move) -> Iterator[Finding]:
    hub = at(move.new, "hub.config.JupyterHub", {})
    has_subdomains = hub.get("subdomain_host") or any(move.in_code(r"subdomain_host\s*="))
    if not (has_subdomains or move.ours("users_trust_one_another")):
        yield _HUB.fault(
            "one_origin",
            "The hub does not start while users' servers share its origin.",
            "Add DNS and a certificate for *.HOST, and set hub.config.JupyterHub.subdomain_host in site.yaml.",
        )
    https = at(move.new, "proxy.https", {})
    is_automatic = https.get("enabled") and at(https, "type", "letsencrypt") == "letsencrypt"
    if is_automatic and not move.ours("users_trust_one_another"):
        yield _HUB.fault(
            "no_wildcard",
            "proxy.https.letsencrypt cannot get a certificate for users' subdomains.",
            "See 'Give each user a subdomain' in docs/install.md.",
        )
    hosts = at(move.new, "ingress.hosts", [])
    if has_subdomains and at(move.new, "ingress.enabled") and hosts and "*." not in str(hosts):
        yield _HUB.fault(
            "no_wildcard", "The ingress has no rule for users' subdomains.", "Add *.HOST to ingress.hosts."
        )
    refused = [f"KubeSpawner.{name}" for name in UNSUPPORTED if move.spawner(name)]
    for name in [*refused, *(["JupyterHub.internal_ssl"] if hub.get("internal_ssl") else [])]:
        yield _HUB.fault("unsupported", f"The hub does not start with {name}.", "Remove it from hub.config.")
    if at(hub, "spawner_class", "devpod") not in _REPLACEABLE:
        yield _HUB.warning(
            "own_spawner",
            "The hub starts only if hub.config.JupyterHub.spawner_class is a subclass of DevPodSpawner.",
            "Derive it from devpod_spawner.DevPodSpawner, or remove it.",
        )
    if at(move.new, "hub.db.type") in ("mysql", "sqlite-memory") and not move.ours("db_url"):
        yield _HUB.fault(
            "database",
            "The queue and the jobs need SQLite on a disk or PostgreSQL, and hub.db.type is neither.",
            "Set hub.config.DevPod.db_url to a PostgreSQL database.",
        )
    if at(move.new, "cull.enabled"):
        yield _HUB.fault(
            "two_cullers",
            "The chart's culler sees neither GPU load nor SSH, so it would stop running work.",
            "Leave cull.enabled off, and see docs/idle.md.",
        )
    if at(move.old, "hub.image.name"):
        yield _HUB.warning(
            "own_hub_image",
            "Your hub has an image of its own, whose packages ours lacks.",
            "Build images/hub/Dockerfile with --build-arg BASE_IMAGE set to yours.",
        )


def _scopes(move: Move) -> Iterator[Finding]:
    roles = at(move.new, "hub.loadRoles", {})
    listed = [*entries(at(move.new, "hub.config.JupyterHub.load_roles", [])), *entries(roles)]
    role = next((each for each in listed if each.get("name") == "server"), at(roles, "server", {}))
    scopes = move.spawner("server_token_scopes") or at(role, "scopes", [])
    held = {str(scope).partition("!")[0] for scope in scopes} if isinstance(scopes, list) else set()
    if wide := held & TOO_MUCH_FOR_A_POD:
        yield _HUB.fault(
            "wide_server_role",
            f"The hub does not start while servers' tokens have {', '.join(sorted(wide))}: "
            "code in a pod could act as its owner at the keyboard.",
            "List narrower scopes in hub.loadRoles.server or Spawner.server_token_scopes.",
        )


def _code(move: Move) -> Iterator[Finding]:
    if at(move.old, "hub.extraConfig", ""):
        yield _CODE.fault(
            "config_is_text", "hub.extraConfig is one text, which base.yaml replaces.", "Put it under a key."
        )
    for key in at(move.new, "hub.extraConfig", {}):
        if key > OUR_CONFIG:
            message = f"hub.extraConfig.{key} runs after {OUR_CONFIG}, which must be the last."
            yield _CODE.fault("runs_too_late", message, "Rename the key.")
    if not any(move.in_code(r"\bDevPodSpawner\b")):
        for place in move.in_code(r"spawner_class\s*=(?!=)(?!\s*(['\"]?kubespawner\b|KubeSpawner\s*$))"):
            yield _CODE.fault(
                "own_spawner",
                f"{place} sets a spawner of its own, with which the hub does not start.",
                "Derive it from devpod_spawner.DevPodSpawner, and move what its start() changes to "
                "pre_spawn_hook, which jobs get too.",
            )
    for name in (*UNSUPPORTED, "internal_ssl"):
        for place in move.in_code(rf"\bc\.\w+\.{name}\s*=(?!=)(?!\s*(False|None)\b)"):
            fix = "Make it a profile_list function." if "form" in name else "Remove it."
            yield _CODE.fault("unsupported", f"{place} sets {name}, with which the hub does not start.", fix)
    for place in move.in_code(_HOOKS):
        yield _CODE.warning(
            "hooks_run_more",
            f"The hook at {place} also runs for jobs, dry runs and file transfers.",
            "Check that it is safe to run often, and with no server to follow.",
        )
    for place in move.in_code(r"\bjupyterhub_fancy_profiles\b"):
        yield _CODE.warning(
            "needs_a_package",
            f"{place} uses jupyterhub-fancy-profiles, whose form then appears below the GPU picker.",
            "Install it in the hub's image.",
        )
    for place in move.in_code(r"\.(volumes|volume_mounts|pvc_name_template|slug_scheme|profile_list)\b"):
        yield _CODE.skipped(
            "python", f"{place} sets storage or profiles in Python, which is not run here.", f"See {GUIDE}."
        )


def _replaced(move: Move) -> Iterator[Finding]:
    lost = []
    for path, ours in _leaves(BASE):
        old, new = at(move.old, path), at(move.new, path)
        is_kept = (
            all(each in new for each in old)
            if isinstance(old, list) and isinstance(new, list)
            else old == new
        )
        if path in (_AUTHENTICATOR, "cull.enabled") or old is None or is_kept:
            continue
        if isinstance(ours, list):
            yield _REPLACED.fault(
                "list_replaced",
                f"Your entries in {path} are lost, since Helm replaces a list whole.",
                "Put yours and those of base.yaml together in site.yaml.",
            )
        elif at(move.site, path) is None:
            lost.append(path)
    if lost:
        message = f"base.yaml replaces your {', '.join(lost)}."
        yield _REPLACED.warning("value_replaced", message, "Repeat those that you want in site.yaml.")
    if at(move.old, "cull.enabled") is not False:
        yield _REPLACED.warning(
            "culler_replaced",
            "The chart's culler is turned off. DevPod.idle stops idle pods, and DevPod.leases limits their age.",
            "Restate your cull settings there. See docs/idle.md.",
        )


def _leaves(values: Values, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        yield from _leaves(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]
