"""Stand-ins for GitHub, PyPI, npm's registry and crates.io, each with one small package."""

import base64
import hashlib
import io
import json
import subprocess
import tarfile
import zipfile
from pathlib import Path

from server import Reply, Request, json_reply


def tarball(files: dict[str, str]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return packed.getvalue()


class Site(dict[str, Reply]):
    """Replies by URL, exactly as it is written."""

    def __call__(self, request: Request) -> Reply:
        return self.get(request.url, Reply(status=404))


def pypi() -> Site:
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        info = "greeting-1.0.dist-info"
        archive.writestr("greeting.py", "print('hello from a wheel')")
        archive.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        archive.writestr(f"{info}/RECORD", "")
    url = "https://files.pythonhosted.org/packages/greeting-1.0-py3-none-any.whl"
    digest = hashlib.sha256(wheel.getvalue()).hexdigest()
    page = f'<!DOCTYPE html><a href="{url}#sha256={digest}">greeting</a>'.encode()
    index = Reply(page, headers={"Content-Type": "text/html"})
    return Site({"https://pypi.org/simple/greeting/": index, url: Reply(wheel.getvalue())})


def npm() -> Site:
    package = {"name": "@made-up/greeting", "version": "1.0.0"}
    code = "console.log('hello from a tarball')"
    packed = tarball({"package/package.json": json.dumps(package), "package/index.js": code})
    url = "https://registry.npmjs.org/@made-up/greeting/-/greeting-1.0.0.tgz"
    digest = base64.b64encode(hashlib.sha512(packed).digest()).decode()
    version = {**package, "dist": {"tarball": url, "integrity": f"sha512-{digest}"}}
    index = json_reply(
        {**package, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
    )
    return Site({"https://registry.npmjs.org/@made-up%2fgreeting": index, url: Reply(packed)})


def crates() -> Site:
    manifest = '[package]\nname = "greeting"\nversion = "1.0.0"\n'
    crate = tarball({"greeting-1.0.0/Cargo.toml": manifest, "greeting-1.0.0/src/lib.rs": ""})
    digest = hashlib.sha256(crate).hexdigest()
    version = {"name": "greeting", "vers": "1.0.0", "deps": [], "features": {}, "cksum": digest}
    downloads = "https://static.crates.io/crates"
    return Site(
        {
            "https://index.crates.io/config.json": json_reply({"dl": downloads}),
            "https://index.crates.io/gr/ee/greeting": json_reply(version),
            f"{downloads}/greeting/1.0.0/download": Reply(crate),
        }
    )


class GitHost:
    """`git http-backend` over the repositories in `root`. Anyone may clone, and `token` push."""

    def __init__(self, root: Path, token: str) -> None:
        self.root = root
        self.login = "Basic " + base64.b64encode(f"x-access-token:{token}".encode()).decode()

    def __call__(self, request: Request) -> Reply:
        if "git-receive-pack" in request.target and request.headers["Authorization"] != self.login:
            return Reply(status=401, headers={"WWW-Authenticate": 'Basic realm="git"'})
        variables = {
            "PATH": "/usr/bin:/bin",
            "GIT_PROJECT_ROOT": str(self.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": request.headers["Git-Protocol"] or "",
            "REMOTE_USER": "someone",
            "REQUEST_METHOD": request.method,
            "PATH_INFO": request.path,
            "QUERY_STRING": request.target.partition("?")[2],
            "CONTENT_TYPE": request.headers["Content-Type"] or "",
            "HTTP_CONTENT_ENCODING": request.headers["Content-Encoding"] or "",
        }
        output = subprocess.check_output(["git", "http-backend"], env=variables, input=request.body)
        head, _, body = output.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return Reply(body, int(headers.pop("Status", "200")[:3]), headers)
