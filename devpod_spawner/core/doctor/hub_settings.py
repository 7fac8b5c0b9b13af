"""The hub's own settings: a second culler, subdomains and sign-in."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import urlsplit

from devpod_spawner.core.api.results.doctor import Finding
from devpod_spawner.core.doctor.findings import Check, judgement, some
from devpod_spawner.core.objects import Obj, has_ended, name_of

CULLER, SUBDOMAINS, OAUTH = Check("culler"), Check("subdomains"), Check("oauth")

_CULLERS = re.compile(r"idle[-_]culler|cull[-_]idle")
_SELF_STOP = re.compile(r"shutdown_no_activity_timeout[= ]+0*[1-9]")
_BLIND = "It sees neither GPU load nor SSH, so it will stop running work."

Credentials = Literal["accepted", "rejected", "wrong_callback", "no_answer"]


@dataclass(frozen=True)
class OAuthApp:
    """What is known of the hub's OAuth app. It holds no secret, only whether there is one."""

    has_credentials: bool
    callback_url: str = ""
    checks_certificates: bool = True
    sees_private_members: bool = True
    credentials: Credentials | None = None
    """What GitHub says of them. Other providers are not asked."""


@dataclass(frozen=True)
class SignIn:
    """How users sign in, and whom the authenticator admits."""

    authenticator: str
    app: OAuthApp | None = None
    takes_any_password: bool = False
    admits_all: bool = False
    """Everyone who has an account with the OAuth provider."""
    provider_is_public: bool = False
    admits_nobody: bool = False


@dataclass(frozen=True)
class HubFacts:
    """JupyterHub's own settings, as far as the checks need them."""

    sign_in: SignIn
    address: str
    """The scheme and host of `public_url`, or else those that this request came to."""
    address_is_set: bool = False
    callback_path: str = "/hub/oauth_callback"
    subdomain_host: str = ""
    services: Mapping[str, str] = field(default_factory=dict)
    """Each one's command, which is matched and never shown."""


@judgement
def judge_cullers(hub: HubFacts, pods: Sequence[Obj], server: Obj | None) -> Iterator[Finding]:
    """Look for another culler in the hub, in `pods` that are not ours, and in a user's `server` container."""
    if services := [name for name, command in hub.services.items() if _CULLERS.search(f"{name} {command}")]:
        yield CULLER.fault(
            "second_culler",
            f"The hub also runs the culler {some(services)}. {_BLIND}",
            "In z2jh, set cull.enabled to false. Otherwise remove it from JupyterHub.services. "
            "DevPod.idle does its job.",
        )
    if apart := [name_of(pod) for pod in pods if not has_ended(pod) and _runs_a_culler(pod)]:
        yield CULLER.fault(
            "culler_pod",
            f"The pod {some(apart)} runs a culler. {_BLIND}",
            "Delete the Deployment or CronJob that makes it. DevPod.idle does its job.",
        )
    if server and _SELF_STOP.search(_command_of(server)):
        yield CULLER.warning(
            "jupyter_stops_itself",
            "Jupyter is told to exit when its browser is quiet, which ends its kernels and terminals.",
            "Remove shutdown_no_activity_timeout from Spawner.args and Spawner.cmd.",
        )
    yield CULLER.ok("No other culler runs.")


def _runs_a_culler(pod: Obj) -> bool:
    return any(_CULLERS.search(f"{c.get('image')} {_command_of(c)}") for c in pod["spec"]["containers"])


def _command_of(container: Obj) -> str:
    return " ".join([*(container.get("command") or []), *(container.get("args") or [])])


def judge_subdomains(hub: HubFacts) -> list[Finding]:
    if hub.subdomain_host:
        return [SUBDOMAINS.ok(f"Each user has a subdomain of {urlsplit(hub.subdomain_host).hostname}.")]
    return [
        SUBDOMAINS.warning(
            "no_subdomains",
            "DevPod.users_trust_one_another lets users' servers share the hub's origin, so a page from one "
            "user's pod can act as whoever opens it, an admin included.",
            "Set JupyterHub.subdomain_host, with a wildcard DNS record and certificate. "
            "See 'Give each user a subdomain' in docs/install.md.",
        )
    ]


def judge_sign_in(hub: HubFacts) -> list[Finding]:
    sign_in = hub.sign_in
    findings = [*_who_gets_in(sign_in), *(_app(sign_in.authenticator, sign_in.app) if sign_in.app else ())]
    if sign_in.app and sign_in.app.callback_url:
        findings += _callback(sign_in.authenticator, sign_in.app.callback_url, hub)
    if findings:
        return findings
    if not sign_in.app:
        return [OAUTH.ok(f"Users sign in with {sign_in.authenticator}, which is not OAuth.")]
    proof = "GitHub accepts its id and secret" if sign_in.app.credentials else "its secret was not tried"
    return [OAUTH.ok(f"{sign_in.authenticator} is set up, and {proof}.")]


def _who_gets_in(sign_in: SignIn) -> Iterator[Finding]:
    name = sign_in.authenticator
    if sign_in.takes_any_password:
        yield OAUTH.fault(
            "no_authentication",
            f"{name} lets anyone sign in under any name.",
            "Set JupyterHub.authenticator_class to devpod-github, or to another real authenticator.",
        )
    elif sign_in.admits_all:
        yield OAUTH.problem(
            "open_to_all",
            "Anyone with an account at the provider can sign in and use the GPUs.",
            f"Set {name}.allow_all to false, and list who may come, as in allowed_organizations.",
            is_fault=sign_in.provider_is_public,
        )
    elif sign_in.admits_nobody:
        yield OAUTH.warning(
            "nobody_allowed",
            "No setting lets anyone in but the admins.",
            f"Set {name}.allowed_organizations or allowed_users.",
        )


def _app(name: str, app: OAuthApp) -> Iterator[Finding]:
    copy_them = f"Copy the OAuth app's id and a new secret into {name}.client_id and client_secret."
    if not app.has_credentials:
        yield OAUTH.fault("no_credentials", "The OAuth app's id or secret is not set.", copy_them)
    if app.credentials == "rejected":
        yield OAUTH.fault(
            "bad_credentials",
            "GitHub rejects the OAuth app's id or secret, so nobody can sign in.",
            copy_them,
        )
    if app.credentials == "wrong_callback":
        yield OAUTH.fault(
            "callback_not_registered",
            "GitHub has another callback URL for this app, so nobody can sign in.",
            f"Make the app's callback URL on GitHub the same as {name}.oauth_callback_url.",
        )
    if app.credentials == "no_answer":
        yield OAUTH.warning(
            "github_unreachable",
            "GitHub did not answer the hub. While that lasts, nobody can sign in.",
            f"Check {name}.github_url, the hub's way out (hub.networkPolicy.egress) and GitHub's status.",
        )
    if not app.checks_certificates:
        yield OAUTH.warning(
            "certificate_unchecked",
            "The hub sends its OAuth secret without checking the provider's certificate.",
            f"Remove {name}.validate_server_cert. For a private CA, set ca_certs in http_request_kwargs.",
        )
    if not app.sees_private_members:
        yield OAUTH.warning(
            "missing_scope",
            "Without the scope read:org, members whose membership is private are refused.",
            f"Add read:org to {name}.scope, or use the authenticator devpod-github.",
        )


def _callback(name: str, callback_url: str, hub: HubFacts) -> Iterator[Finding]:
    try:
        given = urlsplit(callback_url)
    except ValueError:
        given = urlsplit("")
    own = urlsplit(hub.address)
    # A URL's user part or query may hold a secret.
    shown = f"{given.scheme}://{given.netloc.rpartition('@')[2]}{given.path}"
    fix = f"Set {name}.oauth_callback_url, and the app's own, to {hub.address}{hub.callback_path}."
    if given.path != hub.callback_path or not given.hostname:
        yield OAUTH.fault("bad_callback", f"The callback {shown} is not the hub's, so no sign-in ends.", fix)
    elif given.hostname != own.hostname:
        # An admin may have come by another way, such as a forwarded port.
        known = "the hub's public_url is" if hub.address_is_set else "you reached the hub at"
        yield OAUTH.problem(
            "callback_elsewhere",
            f"The callback is {shown}, but {known} {hub.address}. A sign-in that starts there fails.",
            fix,
            is_fault=hub.address_is_set,
        )
    elif given.scheme != "https" and not _is_local(given.hostname):
        yield OAUTH.warning(
            "plain_callback",
            f"The callback {shown} is plain HTTP, so sign-in codes and cookies can be read on the way.",
            f"Serve the hub over HTTPS, then change {name}.oauth_callback_url and the app's own.",
        )


def _is_local(host: str) -> bool:
    return host in ("localhost", "127.0.0.1", "::1") or host.endswith(".localhost")
