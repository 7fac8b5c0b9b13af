"""The backup. It holds every secret of the hub, so no role in the hub is enough for it."""

import tempfile
from contextlib import suppress

from tornado.iostream import StreamClosedError

from devpod_spawner.core.api.requests.backup import TakeBackup
from devpod_spawner.hub.api.admin.targets import rights_of
from devpod_spawner.hub.api.base import Call, endpoint
from devpod_spawner.hub.api.openapi import Download
from devpod_spawner.hub.auth import withdrawn_rights

_ZIP = Download("application/zip")
_PIECE_BYTES = 2**20


@endpoint("POST admin/backup", {200: _ZIP}, access="anyone", body=TakeBackup)
async def take_backup(call: Call, request: TakeBackup) -> None:
    """Both databases, the Secrets and the claims, but no disk's files. A token only names you in the audit log."""
    control = call.control
    control.backups.check_key(request.key)
    actor = rights_of(call).actor if call.current_user else "the backup key"
    with tempfile.TemporaryFile() as file:
        contents = await control.backups.write(file, call.db.get_bind(), [withdrawn_rights.SECRET])
        detail = f"Secrets: {len(contents.secrets)}, claims: {len(contents.claims)}"
        await control.audit.record(actor, "backup", None, None, "", detail)
        call.set_header("Content-Type", _ZIP.media_type)
        call.set_header("Content-Length", file.tell())
        file.seek(0)
        with suppress(StreamClosedError):
            while piece := file.read(_PIECE_BYTES):
                call.write(piece)
                await call.flush()
