"""Rootless Podman with storage of its own, and images made of this machine's programs."""

import os
import re
import shutil
import subprocess
import tarfile
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

PROGRAMS = """
bash sh env cat ls id sleep git printf cp mv rm mkdir rmdir touch test true false head tail tee wc
yes chmod grep sed find ln readlink dirname basename uname mktemp sort tr cut date
mkfifo xargs python3
""".split()  # noqa: SIM905
# Node.js and the CLIs need these.
LIBRARIES = ("libstdc++", "libgcc_s", "libatomic", "libdl", "libpthread", "librt", "libutil")
SETTINGS = '[engine]\nruntime="runc"\ncgroup_manager="cgroupfs"\nevents_logger="none"\n'


def wait_until(holds, what, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := holds()):
        assert time.monotonic() < deadline, f"waited {seconds}s for {what}"
        time.sleep(0.1)
    return found


def write_image(file, with_python):
    programs = [f"/usr/bin/{name}" for name in PROGRAMS if with_python or name != "python3"]
    folders = [*Path("/usr/lib").glob("python3.*")] if with_python else []
    modules = [module for folder in folders for module in folder.glob("lib-dynload/*.so")]
    extras = [path for name in LIBRARIES for path in Path("/lib").glob(f"*-gnu/{name}.so.?")]
    linked = subprocess.run(["ldd", *programs, *modules, *extras], capture_output=True, text=True)
    libraries = set(re.findall(r"(/\S+) \(0x", linked.stdout)) | set(map(str, extras))

    def keep(member):
        member.uid = member.gid = 0
        return (
            None
            if re.search(r"python3[^/]*/(test|config-[^/]*|sitecustomize.py)$", member.name)
            else member
        )

    with tarfile.open(file, "w", dereference=True) as image:
        for path in (*programs, *libraries, *folders, *Path("/etc/ssl/certs").glob("*.crt")):
            image.add(path, filter=keep)
        for name, kind, target in (
            ("bin", tarfile.SYMTYPE, "usr/bin"),
            ("tmp", tarfile.DIRTYPE, ""),
            *(
                (f"usr/lib/git-core/git-{name}", tarfile.SYMTYPE, "/usr/bin/git")
                for name in ("upload-pack", "receive-pack")
            ),
        ):
            member = tarfile.TarInfo(name)
            member.type, member.linkname, member.mode = kind, target, 0o1777
            image.addfile(member)


class Podman:
    """Its `bin` has `podman`, and a `docker` that can reach only this Podman's socket."""

    wait_until = staticmethod(wait_until)

    def __init__(self, root):
        self.root, self.bin, self.socket = root, root / "bin", root / "socket"
        self.service = None
        for folder in ("bin", "run", "tmp", ".config/containers"):
            (root / folder).mkdir(parents=True)
        (root / ".config/containers/containers.conf").write_text(SETTINGS)
        (root / ".config/containers/storage.conf").write_text('[storage]\ndriver="overlay"\n')
        (root / ".config/containers/registries.conf").write_text("")
        own = f"HOME={root} XDG_RUNTIME_DIR={root}/run TMPDIR={root}/tmp"
        for name, options in (("podman", ""), ("docker", f"--host=unix://{self.socket}")):
            if not (program := shutil.which(name)):
                pytest.skip(f"{name} is not installed")
            (self.bin / name).write_text(f'#!/bin/sh\n{own} exec {program} {options} "$@"\n')
            (self.bin / name).chmod(0o755)

    def __call__(self, *arguments):
        command = [self.bin / "podman", *arguments]
        done = subprocess.run(
            command, env={"PATH": os.defpath}, capture_output=True, text=True, cwd="/"
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def containers(self):
        return self("ps", "--all", "--format={{.Names}}").split()

    def serve(self):
        if self.service is None:
            command = [
                self.bin / "podman",
                "system",
                "service",
                "--time=0",
                f"unix://{self.socket}",
            ]
            self.service = subprocess.Popen(
                command, env={"PATH": os.defpath}, cwd="/", stderr=subprocess.DEVNULL
            )
            wait_until(self.socket.exists, "Podman's socket")

    def close(self):
        self("rm", "--all", "--force", "--time=0")
        self("rmi", "--all", "--force")
        if self.service:
            self.service.terminate()
            self.service.wait()
        with suppress(OSError, psutil.Error):
            psutil.Process(int((self.root / "run/libpod/tmp/pause.pid").read_text())).kill()


@pytest.fixture(scope="session")
def engine():
    with tempfile.TemporaryDirectory(prefix="podman-", ignore_cleanup_errors=True) as root:
        engine = Podman(Path(root))
        try:
            for name, with_python in (("lab", True), ("no-python", False)):
                write_image(f"{root}/{name}.tar", with_python)
                engine("import", "--quiet", f"{root}/{name}.tar", f"localhost/{name}")
            yield engine
        finally:
            engine.close()


@pytest.fixture
def podman(engine, sealed, configure):
    """Put the engine on the sealed PATH, and fail a test that leaves a container."""
    sealed.export(PATH=f"{engine.bin}:{sealed.variables['PATH']}")
    configure()
    yield engine
    left = engine.containers()
    if left:
        engine("rm", "--all", "--force", "--time=0")
    assert not left


@pytest.fixture
def configure(sealed):
    """Write the user's settings. The container shares this network, to reach the scripted model."""

    def write(more="", network="host"):
        table = f'[plugins.container]\nimage = "localhost/lab"\nnetwork = "{network}"\n'
        (sealed.hmz_home / "config.toml").write_text(table + more)

    return write
