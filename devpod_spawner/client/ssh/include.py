"""The one `Include` in the user's own ssh config. Every other byte of that file is left as it is."""

import codecs
import ntpath
import os
import re
import stat
import sys

from ..errors import DevPodError
from ..files import read_if_present, ssh_dir, write_atomically

_ADDED = b"# Added by devpodctl. To undo: devpodctl ssh-config --remove"
_CREATED = b"# Created by devpodctl. To undo: devpodctl ssh-config --remove"
_EITHER_NOTE = rb"# (?:Added|Created) by devpodctl\. To undo: devpodctl ssh-config --remove[ \t]*\r?\n"


def user_config_path() -> str:
    return os.path.join(ssh_dir(), "config")


def include_line(target: str, ssh_folder: str, *, windows: bool) -> str:
    if windows:
        # Git Bash's ssh takes C:/... for a relative path, but both read a relative one from ~/.ssh.
        if ntpath.splitdrive(target)[0].lower() == ntpath.splitdrive(ssh_folder)[0].lower():
            target = ntpath.relpath(target, ssh_folder)
        target = target.replace("\\", "/")
    # The path is a glob, and versions of ssh differ on how these are escaped. A `?` matches them in all.
    return 'Include "' + re.sub(r'[*\[\]\\"%$\x00-\x1f]', "?", target) + '"'


def with_include(config: bytes | None, line: bytes) -> bytes:
    """The config with the Include as its first line. Below a `Host` line it would apply to that host only."""
    if config is None:
        return _CREATED + b"\n" + line + b"\n"
    if is_effective(config, line):
        return config
    bom, rest = _split_bom(without_include(config, line) or b"")
    newline = b"\r\n" if rest.partition(b"\n")[0].endswith(b"\r") else b"\n"
    return bom + _ADDED + newline + line + newline + rest


def without_include(config: bytes, line: bytes) -> bytes | None:
    """The config without the Include, or None if the file was made for it and holds nothing else."""
    bom, body = _split_bom(config)
    # After our note, an Include from an earlier config folder is ours too.
    ours = rb"^(?:%b[ \t]*Include [^\r\n]*ssh_config\"|[ \t]*%b)[ \t]*(?:\r?\n|\Z)|^%b"
    rest = re.sub(ours % (_EITHER_NOTE, re.escape(line), _EITHER_NOTE), b"", body, flags=re.MULTILINE)
    return None if not rest and body.startswith(_CREATED) else bom + rest


def is_effective(config: bytes, line: bytes) -> bool:
    for_every_host = True
    for each in map(bytes.strip, _split_bom(config)[1].splitlines()):
        if each == line and for_every_host:
            return True
        if re.match(rb"(host|match)[\s=]", each, re.IGNORECASE):
            for_every_host = each.lower().replace(b"=", b" ").split() in ([b"host", b"*"], [b"match", b"all"])
    return False


def _split_bom(config: bytes) -> tuple[bytes, bytes]:
    rest = config.removeprefix(codecs.BOM_UTF8)
    return config[: len(config) - len(rest)], rest


def is_included(target: str) -> bool:
    return is_effective(read_if_present(user_config_path()) or b"", _line_for(target))


def add_include(target: str) -> bool:
    """Add the Include to the user's config, and return whether that changed it."""
    path, line = user_config_path(), _line_for(target)
    before = read_if_present(path)
    if before and (b"\0" in before or before[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise DevPodError(f"{path} is in UTF-16, which ssh cannot read. Save it as UTF-8.", "bad_ssh_config")
    return _replace(
        path, before, with_include(before, line), f"Add this as its first line: {os.fsdecode(line)}"
    )


def remove_include(target: str) -> bool:
    """Remove the Include from the user's config, and return whether that changed it."""
    path, line = user_config_path(), _line_for(target)
    before = read_if_present(path)
    after = before and without_include(before, line)
    return _replace(path, before, after, f"Delete this line from it: {os.fsdecode(line)}")


def _line_for(target: str) -> bytes:
    return os.fsencode(include_line(target, ssh_dir(), windows=sys.platform == "win32"))


def _replace(path: str, before: bytes | None, after: bytes | None, by_hand: str) -> bool:
    if after == before:
        return False
    if after is None:
        os.unlink(os.path.realpath(path))
        return True
    mode = 0o600 if before is None else stat.S_IMODE(os.stat(path).st_mode)
    if not mode & stat.S_IWUSR:
        raise DevPodError(f"{path} is read-only, so it was left alone. {by_hand}", "local_file")
    try:
        write_atomically(path, after, mode)
    except DevPodError as error:
        raise DevPodError(f"{error.message} {by_hand}", error.reason) from error
    return True
