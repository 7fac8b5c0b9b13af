"""Only hub/upstream relies on the insides of JupyterHub and its plugins, and a start checks what it relies on."""

import ast
import re
from functools import cache
from importlib.metadata import version
from pathlib import Path

import jupyterhub
import kubespawner
import oauthenticator
import pytest
from jupyterhub.app import JupyterHub
from jupyterhub.auth import Authenticator, DummyAuthenticator
from jupyterhub.proxy import ConfigurableHTTPProxy
from jupyterhub.spawner import Spawner
from jupyterhub.user import User
from packaging.requirements import Requirement
from tornado import web

import devpod_spawner.hub
from devpod_spawner import configure
from devpod_spawner.hub.authenticator_mixin import AuthenticatorMixin
from devpod_spawner.hub.proxy import ProxyMixin
from devpod_spawner.hub.settings import SettingsError
from devpod_spawner.hub.upstream import check
from devpod_spawner.hub.upstream.mixins import ensure_mixin

HUB = Path(devpod_spawner.hub.__file__).parent
UPSTREAM = sorted((HUB / "upstream").glob("*.py"))
OTHERS = sorted(set(HUB.rglob("*.py")) - set(UPSTREAM))
THEIR_CLASSES = (JupyterHub, Authenticator, ConfigurableHTTPProxy, Spawner, User, web.Application)


@cache
def their_private_names():
    files = [Path(web.__file__)]
    for package in (jupyterhub, kubespawner, oauthenticator):
        files += [each for each in Path(package.__file__).parent.rglob("*.py") if "tests" not in each.parts]
    return {name for each in files for name in re.findall(r"(?:\.|def )(_[a-z]\w+)", each.read_text())}


def private_names_in(source):
    """Those of theirs that the source reads, writes, imports, overrides or names in a string."""
    tree, found = ast.parse(source), set()
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(value=ast.Name(id="self")):
                pass
            case ast.Attribute(attr=name) | ast.alias(name=name) | ast.Constant(value=str(name)):
                found.add(name)
            case ast.ClassDef(bases=[_, *_]):
                found |= {each.attr for each in ast.walk(node) if isinstance(each, ast.Attribute)}
                found |= {each.name for each in node.body if hasattr(each, "name")}
    return found & their_private_names() - {"_asdict", "_xsrf"}  # a NamedTuple's, and a form's field


def replaced_methods_in(source):
    targets = (each for each in ast.walk(ast.parse(source)) if isinstance(each, ast.Attribute))
    names = {each.attr for each in targets if isinstance(each.ctx, ast.Store)}
    return {name for name in names if any(callable(getattr(each, name, None)) for each in THEIR_CLASSES)}


def test_nothing_outside_upstream_uses_a_private_name_or_replaces_a_method():
    found = {
        str(path.relative_to(HUB)): names
        for path in OTHERS
        if (names := private_names_in(path.read_text()) | replaced_methods_in(path.read_text()))
    }
    assert found == {}
    templates = "".join(path.read_text() for path in HUB.rglob("*.html"))
    assert their_private_names().isdisjoint(re.findall(r"\.(_[a-z]\w+)", templates))


def test_the_start_checks_every_private_name_that_upstream_uses():
    used = set().union(*(private_names_in(path.read_text()) for path in UPSTREAM))
    checked = {name for names in check.RELIED_ON.values() for name in names.split() if name.startswith("_")}
    assert used == checked
    assert replaced_methods_in((HUB / "upstream/gate.py").read_text()) == {"log_request"}


def test_a_start_names_each_thing_that_has_gone(c, monkeypatch):
    monkeypatch.delattr(User, "_new_spawner")
    monkeypatch.delattr(kubespawner.KubeSpawner, "_get_pod_url")
    monkeypatch.setattr(JupyterHub, "initialize", lambda self: None)
    with pytest.raises(SettingsError, match="or upgrade devpod-spawner") as raised:
        configure(c)
    assert re.findall(r"needs (\w+) in ([\w.]+),", str(raised.value)) == [
        ("_start_future", "jupyterhub.app.JupyterHub.initialize"),
        ("_new_spawner", "jupyterhub.user.User"),
        ("_get_pod_url", "kubespawner.KubeSpawner"),
    ]


@pytest.mark.parametrize(
    ("package", "installed"),
    [("jupyterhub", "6.0.2"), ("jupyterhub-kubespawner", "7.10.0"), ("oauthenticator", "17.5.0b1")],
)
def test_a_start_refuses_a_minor_version_that_is_not_tested(c, monkeypatch, package, installed):
    monkeypatch.setattr(check, "version", lambda name: installed if name == package else version(name))
    with pytest.raises(SettingsError, match=f"this hub has {installed}. Run `pip install '{package}=="):
        configure(c)


def test_pip_admits_the_same_versions_as_a_start():
    lines = [line for line in (HUB / "requirements.txt").read_text().splitlines() if line[0] != "#"]
    admitted = {each.name: each.specifier for each in map(Requirement, lines)}
    minors = [f"{major}.{minor}" for major in range(20) for minor in range(10)]
    for package, tested in check.TESTED_VERSIONS.items():
        assert tuple(each for each in minors if f"{each}.1" in admitted[package]) == tested


class TheirProxy(ConfigurableHTTPProxy):
    pass


def test_the_operators_proxy_and_authenticator_keep_their_names_and_settings(c):
    c.JupyterHub.update(proxy_class=TheirProxy, authenticator_class="dummy")
    c.DummyAuthenticator.allowed_users = {"ada"}
    c.TheirProxy.command.append("--once")
    c.TheirProxy.auth_token = "theirs"
    configure(c)
    proxy, authenticator = c.JupyterHub.proxy_class(config=c), c.JupyterHub.authenticator_class(config=c)
    assert type(proxy).__mro__[1:3] == (ProxyMixin, TheirProxy)
    assert type(authenticator).__mro__[1:3] == (AuthenticatorMixin, DummyAuthenticator)
    assert (type(proxy).__name__, proxy.command) == ("TheirProxy", ["configurable-http-proxy", "--once"])
    assert authenticator.allowed_users == {"ada"}


def test_an_authenticator_that_was_chosen_after_configure_gets_the_mixin_too():
    authenticator = DummyAuthenticator(allowed_users={"ada"})
    ensure_mixin(authenticator, AuthenticatorMixin)
    assert type(authenticator).__mro__[1:3] == (AuthenticatorMixin, DummyAuthenticator)
    assert authenticator.allowed_users == {"ada"}
