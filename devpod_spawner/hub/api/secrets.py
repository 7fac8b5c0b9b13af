"""Secret variables and registry logins. They reach pods and jobs that start afterwards."""

from devpod_spawner.core.api import results
from devpod_spawner.core.api.requests import SetRegistry, SetVariable
from devpod_spawner.hub.api.base import Call, endpoint


@endpoint("GET secrets", {200: list[results.Secret]})
async def list_secrets(call: Call) -> list[results.Secret]:
    """The names of your secrets."""
    return await call.control.secrets.of_owner(call.owner)


@endpoint("PUT secrets/variables/{name}", {200: results.Secret}, body=SetVariable)
async def set_variable(call: Call, request: SetVariable, name: str) -> results.Secret:
    """Set a secret variable."""
    return await call.control.secrets.set_variable(call.owner, name, request.value)


@endpoint("DELETE secrets/variables/{name}", {204: None})
async def remove_variable(call: Call, name: str) -> None:
    """Remove a secret variable."""
    await call.control.secrets.remove(call.owner, "variable", name)


@endpoint("PUT secrets/registries/{host}", {200: results.Secret}, body=SetRegistry)
async def set_registry(call: Call, request: SetRegistry, host: str) -> results.Secret:
    """Set the login with which your images are pulled from a registry."""
    return await call.control.secrets.set_registry(call.owner, host, request)


@endpoint("DELETE secrets/registries/{host}", {204: None})
async def remove_registry(call: Call, host: str) -> None:
    """Remove a registry login."""
    await call.control.secrets.remove(call.owner, "registry", host.lower())
