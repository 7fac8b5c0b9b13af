"""The link of a share, which finds out who is there and sends them on."""

from jupyterhub.handlers.base import BaseHandler
from tornado import web

from devpod_spawner.core import names
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.pods.shares import Share
from devpod_spawner.hub.errors import RefusalError
from devpod_spawner.hub.plugin import SETTINGS_KEY, Plugin
from devpod_spawner.hub.shares.addresses import JUPYTERLAB
from devpod_spawner.hub.throttled import Throttled


class OpenShare(Throttled, BaseHandler):
    """Lets in a guest, and the owner, who sees what the guest does."""

    @web.authenticated
    async def get(self, owner: str, pod: str, part: str) -> None:
        self.set_header("Cache-Control", "no-store")
        try:
            self.redirect(await self._address(self.settings[SETTINGS_KEY], (owner, pod, part)))
        except Refusal as refusal:
            raise RefusalError(refusal) from None

    async def _address(self, plugin: Plugin, wanted: tuple[str, str, str]) -> str:
        visitor = await plugin.owner_of(self.current_user)

        def is_theirs(share: Share) -> bool:
            linked = (share.owner_name, names.pod_of_server(share.server), str(share.port or JUPYTERLAB))
            return linked == wanted and visitor in (share.owner, share.guest)

        if not (found := await plugin.sharing.find(is_theirs)):
            message = (
                f"This is not shared with {self.current_user.name}. The share may have ended, or its pod stopped. "
                "Ask its owner to share it again."
            )
            raise Refusal("not_allowed", message)
        pod, share = found[0]
        if share.port:
            return await plugin.sharing.way_in(pod, share, self.get_query_argument("path", ""))
        return str(self.find_user(share.owner_name).server_url(share.server))
