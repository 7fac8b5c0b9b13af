"""Reading a backup."""

import io
import json
import zlib
from dataclasses import fields
from zipfile import BadZipFile, ZipFile

from ...core.api.results.backup import CONTENTS, FORMAT, Contents
from ..errors import DevPodError


def contents_of(backup: bytes, called: str) -> Contents:
    """A backup's table of contents, once every byte has been checked."""
    try:
        with ZipFile(io.BytesIO(backup)) as archive:
            if damaged := archive.testzip():
                raise BadZipFile(f"{damaged} has changed")
            stored = json.loads(archive.read(CONTENTS))
            if stored["format"] > FORMAT:
                raise DevPodError(f"{called} is from a newer release. Use its devpodctl.", "bad_backup")
            contents = Contents(**{each.name: stored[each.name] for each in fields(Contents)})
            for name in contents.databases:
                archive.getinfo(name)
    except (BadZipFile, zlib.error, EOFError, LookupError, TypeError, ValueError) as error:
        raise DevPodError(
            f"{called} is not a whole backup from `devpodctl admin backup` ({error}).", "bad_backup"
        ) from None
    return contents
