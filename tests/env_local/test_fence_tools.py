"""Runs real development tools under the default role. Each fetches `toy` from a loopback server.

The tools are Debian's, because `nobody` cannot run those in another user's home folder.
"""

import hashlib
import io
import json
import shutil
import subprocess
import tarfile
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from uv import find_uv_bin

WHEEL = "toy-1.0-py3-none-any.whl"
SIGNED_COMMIT = "git commit -q --allow-empty -m signed && git verify-commit HEAD"


class Registry:
    """A folder of files, served over HTTP."""

    def __init__(self, folder):
        self.folder = folder
        handler = partial(SimpleHTTPRequestHandler, directory=folder)
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self.server.server_port}"

    def put(self, path, data):
        file = self.folder / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data if isinstance(data, bytes) else data.encode())

    def put_repository(self, path, files):
        for name, text in files.items():
            self.put(f"{path}.source/{name}", text)
        script = (
            "git init -q; git add .; git -c user.name=t -c user.email=t@t commit -qm first;"
            f"git tag v1; git clone -q --bare . ../{path}; git -C ../{path} update-server-info"
        )
        subprocess.run(["sh", "-ec", script], cwd=self.folder / f"{path}.source", check=True)


def zipped(files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return data.getvalue()


def tarred(files):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return data.getvalue()


def write(path, text):
    """Return a script that writes a file."""
    return f"mkdir -p $(dirname {path}); cat >{path} <<'END'\n{text}\nEND\n"


@pytest.fixture
def registry(tmp_path):
    registry = Registry(tmp_path)
    about = {
        "METADATA": "Metadata-Version: 2.1\nName: toy\nVersion: 1.0\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "entry_points.txt": "[console_scripts]\ntoy = toy:main\n",
        "RECORD": "",
    }
    files = {f"toy-1.0.dist-info/{name}": text for name, text in about.items()}
    registry.put(f"simple/toy/{WHEEL}", zipped({"toy.py": "def main(): pass", **files}))
    threading.Thread(target=registry.server.serve_forever, args=(0.02,)).start()
    yield registry
    registry.server.shutdown()
    registry.server.server_close()


@pytest.fixture
async def box(boxes, registry):
    # The proxy keeps a tool's update checks and default registry from reaching another host.
    proxy = {"https_proxy": registry.url, "no_proxy": "127.0.0.1"}
    return await boxes.open(LANG="C.UTF-8", **proxy)


async def check(box, script):
    assert await box.run_fenced(f"exec >&2; set -ex; {script}") == ""


@pytest.mark.real("toolchains")
async def test_pip(box, registry):
    install = f"install --disable-pip-version-check --index-url {registry.url}/simple toy"
    script = f"python3 -m venv --without-pip v; pip --python v {install} 2>warnings; v/bin/toy"
    await check(box, f"{script}; ! grep cache warnings")


@pytest.mark.real("toolchains")
async def test_uv_and_uvx(box, registry):
    await box.prepare("mkdir ~/tools")
    shutil.copy(find_uv_bin(), box.top / "home/tools")
    await check(
        box,
        f"export UV_DEFAULT_INDEX={registry.url}/simple; uv tool run toy;"
        "uv init --bare; uv add toy; uv run toy",
    )


@pytest.mark.real("toolchains")
@pytest.mark.parametrize("has_environment", [False, True], ids=["new", "the user's"])
async def test_poetry(box, registry, has_environment):
    project = '[tool.poetry]\nname = "app"\nversion = "1"\ndescription = ""\nauthors = []'
    environments = "~/.cache/pypoetry/virtualenvs"
    await box.prepare(
        write("home/work/pyproject.toml", f'{project}\n[tool.poetry.dependencies]\npython = "^3.8"')
        + f"mkdir -p {environments}/other-12345678-py3.11; cd ~/work;"
        + "poetry env use python3" * has_environment
    )
    await check(
        box,
        f"poetry add {registry.url}/simple/toy/{WHEEL}; poetry run toy;"
        f"! touch {environments}/other-12345678-py3.11/new",
    )
    assert any(box.top.glob("home/.cache/pypoetry/virtualenvs/app-*/bin/toy")) == has_environment


@pytest.mark.real("toolchains")
async def test_pre_commit(box, registry):
    hook = {"id": "toy", "name": "toy", "entry": "touch hooked", "language": "system"}
    registry.put_repository("hooks", {".pre-commit-hooks.yaml": json.dumps([hook])})
    repository = {"repo": f"{registry.url}/hooks", "rev": "v1", "hooks": [{"id": "toy"}]}
    await box.prepare(
        write("home/work/.pre-commit-config.yaml", json.dumps({"repos": [repository]}))
    )
    await check(box, "pre-commit install; git add .; git commit -m more; test -e hooked")


@pytest.mark.real("toolchains")
async def test_npm_and_npx(box, registry):
    package = {"name": "toy", "version": "1.0.0", "bin": {"toy": "toy.js"}}
    files = {"package/package.json": json.dumps(package), "package/toy.js": "#!/usr/bin/env node"}
    registry.put("toy.tgz", tarred(files))
    versions = {"1.0.0": {**package, "dist": {"tarball": f"{registry.url}/toy.tgz"}}}
    registry.put(
        "toy", json.dumps({"name": "toy", "dist-tags": {"latest": "1.0.0"}, "versions": versions})
    )
    settings = f"registry={registry.url}\naudit=false\nupdate-notifier=false"
    await box.prepare(write("home/.npmrc", settings) + write("home/work/package.json", "{}"))
    await check(box, "npx --yes toy; npm install toy; node_modules/.bin/toy")


@pytest.mark.real("toolchains")
async def test_cargo(box, registry):
    manifest = '[package]\nname = "toy"\nversion = "1.0.0"'
    crate = tarred({"toy-1.0.0/Cargo.toml": manifest, "toy-1.0.0/src/lib.rs": ""})
    registry.put("crates/toy/1.0.0/download", crate)
    entry = {"name": "toy", "vers": "1.0.0", "deps": [], "features": {}}
    index = {
        "config.json": json.dumps({"dl": f"{registry.url}/crates"}),
        "3/t/toy": json.dumps({**entry, "cksum": hashlib.sha256(crate).hexdigest()}),
    }
    registry.put_repository("index", index)
    # rustc refuses an --edition that is given twice, as it would be if Cargo read this twice.
    settings = (
        f'source.crates-io.replace-with = "ours"\nsource.ours.registry = "{registry.url}/index"\n'
        'net.git-fetch-with-cli = true\nbuild.rustflags = ["--edition=2021"]'
    )
    script = write("home/.cargo/config.toml", settings)
    for project in ("home/work", "other"):
        dependent = manifest.replace("toy", "app") + '\n[dependencies]\ntoy = "1"'
        script += write(f"{project}/Cargo.toml", dependent)
        script += write(f"{project}/src/lib.rs", "extern crate toy;")
    await box.prepare(script)
    for workdir in (box.work, box.top / "other"):
        assert await box.run_fenced("cargo check", workdir=workdir) == ""


@pytest.mark.real("toolchains")
async def test_go(box, registry):
    module, version = "module example.test/toy\n", "example.test/toy/@v/v1.0.0"
    files = {"go.mod": module, "toy.go": "package toy"}
    registry.put(f"{version}.info", '{"Version": "v1.0.0"}')
    registry.put(f"{version}.mod", module)
    registry.put(
        f"{version}.zip", zipped({f"example.test/toy@v1.0.0/{n}": t for n, t in files.items()})
    )
    await box.prepare(
        f"go env -w GOPROXY={registry.url} GOSUMDB=off;"
        + write("home/work/go.mod", "module app\nrequire example.test/toy v1.0.0")
        + write("home/work/app.go", 'package main\nimport _ "example.test/toy"\nfunc main() {}')
    )
    await check(box, "go mod tidy; go run .; go install")


@pytest.mark.real("toolchains")
async def test_the_jvm(box):
    body = 'java.nio.file.Files.delete(java.nio.file.Files.createTempFile("toy", null));'
    source = f"class Toy {{ public static void main(String[] a) throws Exception {{ {body} }} }}"
    await box.prepare(write("home/work/Toy.java", source))
    await check(box, "javac Toy.java; java Toy")


@pytest.mark.real("signing")
@pytest.mark.parametrize("passphrase", ["", "held-by-the-users-agent"])
async def test_a_commit_signed_with_gpg(box, passphrase):
    gpg = f"gpg --batch --pinentry-mode loopback --passphrase '{passphrase}'"
    await box.prepare(
        "mkdir -m 700 ~/.gnupg; echo s2k-count 65536 >~/.gnupg/gpg-agent.conf;"
        f"{gpg} --quick-gen-key 't@t <t@t>' ed25519; git config --global commit.gpgsign true;"
        + (f"{gpg} --sign </dev/null" if passphrase else "gpgconf --kill gpg-agent")
    )
    await check(box, SIGNED_COMMIT)
    for folder in ("~/.gnupg", "$GNUPGHOME/private-keys-v1.d"):
        assert await box.denies(f"touch {folder}/new")


@pytest.mark.real("signing")
async def test_a_commit_signed_with_ssh(box):
    await box.prepare(
        "mkdir ~/.ssh; ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/key;"
        "echo t@t $(cat ~/.ssh/key.pub) >~/.ssh/signers; put() { git config --global $@; };"
        "put commit.gpgsign true; put gpg.format ssh; put user.signingkey ~/.ssh/key;"
        "put gpg.ssh.allowedSignersFile ~/.ssh/signers"
    )
    await check(box, SIGNED_COMMIT)
