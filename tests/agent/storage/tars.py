import io
import os
import tarfile


def tar_of(*members):
    """Each is (name, bytes) for a file, with a mode if wanted, or (name, target) for a link."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, content, *mode in members:
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
            member.size, member.mode = len(content), mode[0] if mode else 0o644
            tar.addfile(member, io.BytesIO(content))
    return archive.getvalue()


def contents(folder):
    """Files by their bytes, and links by their targets."""
    paths = (path for path in folder.rglob("*") if path.is_symlink() or path.is_file())
    return {str(p.relative_to(folder)): os.readlink(p) if p.is_symlink() else p.read_bytes() for p in paths}
