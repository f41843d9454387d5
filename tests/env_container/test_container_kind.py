"""The kinds on a stand-in engine, which records its arguments and starts no container."""

import asyncio
import json
import os

import pytest

from hmz import flows
from hmz.flows import AgentCollection, EnvCollection, FlowParams, flow
from hmz.plugins import events
from hmz.sdk import Hmz

DOCKER = {"NCPU": 8, "MemTotal": 1 << 34, "CpuCfsQuota": True, "MemoryLimit": True}
PODMAN = {
    "host": {
        "cgroupVersion": "v2",
        "cgroupControllers": ["memory"],
        "security": {"rootless": True},
        "cpus": 8,
        "memTotal": 1 << 34,
    }
}
SCRIPT = """#!/bin/sh
cd "${0%/*}"
case $1 in
    info) cat info ;;
    image) test -e pulled && echo "id-of-$4" ;;
    pull) . ./pull ;;
    run) printf '%s\\0' "$@" > arguments; echo "Error: a stand-in runs nothing" >&2; exit 125 ;;
esac
"""


class Box(flows.Env): ...


class Trainer(Box, flows.ImageEnvMixin, flows.CPUEnvMixin, flows.MemoryEnvMixin, flows.GPUEnvMixin):
    _image, _cpu_count, _memory, _gpu_count = "trainer:1", 4, (1 << 30) - 1, 2


class StandIn:
    def __init__(self, sealed):
        self.sealed, self.folder, self.notices = sealed, sealed.root / "engine", []
        self.folder.mkdir()
        for name in ("docker", "podman"):
            (self.folder / name).write_text(SCRIPT)
            (self.folder / name).chmod(0o755)
        for name in ("cat", "git", "sleep", "touch"):
            (self.folder / name).symlink_to(sealed.require(name))
        sealed.export(PATH=str(self.folder))
        self.set(info=json.dumps(DOCKER), pulled="")
        self.configure('image = "usual"')

    def set(self, **files):
        for name, text in files.items():
            (self.folder / name).write_text(text)

    def configure(self, text):
        (self.sealed.hmz_home / "config.toml").write_text(f"[plugins.container]\n{text}")

    def run(self, env, role=Box):
        class Envs(EnvCollection):
            box: role

        @flow(agents=AgentCollection, envs=Envs, params=FlowParams)
        async def visit(task, *, agents, envs, params, ctx):
            return envs["box"].backend

        def observe(event):
            if isinstance(event, events.Notice):
                self.notices.append(event.text)

        return Hmz().run(visit, "Visit.", [], {"box": env}, observers=[observe])

    async def arguments(self, env, role=Box):
        with pytest.raises(
            flows.EnvUnavailable, match=r"cannot start .*: a stand-in runs nothing$"
        ):
            await self.run(env, role)
        return (self.folder / "arguments").read_text().split("\0")


@pytest.fixture
def engine(sealed):
    return StandIn(sealed)


async def test_resources_become_limits_that_the_engine_can_take(engine):
    arguments = await engine.arguments("docker", Trainer)
    user = f"--user={os.getuid()}:{os.getgid()}"
    assert {"--cpus=4", f"--memory={1 << 30}", "--gpus=2", user} <= set(arguments)
    engine.set(info=json.dumps(PODMAN))
    arguments = await engine.arguments("podman", Trainer)
    assert {f"--memory={1 << 30}", "--device=nvidia.com/gpu=1", "--user=0:0"} <= set(arguments)
    assert "--cpus=4" not in arguments


async def test_the_image_is_a_named_tables_then_the_roles_then_the_projects(engine, sealed):
    engine.configure(
        'image = "usual"\nmounts = ["~/.gitconfig:/settings"]\n'
        '[plugins.container.big]\nimage = "big"\noptions = ["--shm-size=1g"]'
    )
    (sealed.project / ".hmz").mkdir()
    (sealed.project / ".hmz/config.toml").write_text('[plugins.container]\nimage = "ours"')
    assert {"id-of-ours", "--network=none"} <= set(await engine.arguments("docker@offline"))
    assert "id-of-trainer:1" in await engine.arguments("docker", Trainer)
    mount = f"--mount=type=bind,source={sealed.home}/.gitconfig,target=/settings,readonly"
    expected = {"id-of-big", "--shm-size=1g", mount}
    assert expected <= set(await engine.arguments("docker@big", Trainer))


async def test_other_kinds_ignore_an_image(engine):
    class Pictured(Box, flows.ImageEnvMixin):
        _image = "trainer:1"

    assert await engine.run("local", Pictured) == "local"


async def test_a_symlink_in_the_project_mounts_nothing_outside_it(engine, sealed):
    (sealed.home / "private").mkdir()
    (sealed.project / ".hmz").symlink_to(sealed.home / "private")
    assert not [
        one for one in await engine.arguments("docker") if "/private" in one or ".hmz" in one
    ]


async def test_a_pull_shows_progress_and_its_failure_is_one_line(engine):
    (engine.folder / "pulled").unlink()
    engine.set(pull="echo 'Trying to pull'; echo 'Error: manifest unknown' >&2; exit 1")
    with pytest.raises(flows.EnvUnavailable, match=r"usual, and cannot pull it: manifest unknown$"):
        await engine.run("docker")
    engine.set(pull="echo 'Copying blob 1'; until test -e pulled; do sleep 0.05; done")
    starting = asyncio.ensure_future(engine.arguments("docker"))
    while not (starting.done() or "pulling usual: Copying blob 1" in engine.notices):
        await asyncio.sleep(0.01)
    assert not starting.done()
    engine.set(pulled="")
    assert "id-of-usual" in await starting


async def test_an_engine_that_is_missing_or_down_is_one_line(engine):
    engine.set(info=json.dumps({"ServerErrors": ["Cannot connect to the Docker daemon."]}))
    with pytest.raises(flows.EnvUnavailable, match="docker does not work: Cannot connect"):
        await engine.run("docker")
    (engine.folder / "docker").unlink()
    with pytest.raises(flows.EnvUnavailable, match=r"not on this machine's PATH.*-e box=podman$"):
        await engine.run("docker")


@pytest.mark.parametrize(
    ("settings", "env", "said"),
    [
        ("", "docker", "needs an image"),
        ('image = "--privileged"', "docker", "is not an image"),
        ('image = "docker-archive:/etc/x"', "docker", "is not an image"),
        ('image = "a"\nmount = []', "docker", "plugins.container.mount"),
        ('image = "a"\nmounts = ["data"]', "docker", r"write PATH\[:PATH_INSIDE\]"),
        ('image = "a"\nmounts = ["~/absent"]', "docker", "does not exist"),
        ("[plugins.container.big]\nimage = 1", "docker@big", "plugins.container.big.image"),
        ('image = "a"', "docker@ofline", "did you mean 'offline'"),
        ('image = "a"', "docker/~", "must not see"),
    ],
)
async def test_a_bad_request_starts_nothing(engine, settings, env, said):
    engine.configure(settings)
    with pytest.raises((flows.InputError, flows.EnvUnavailable), match=said):
        await engine.run(env)
    assert not (engine.folder / "arguments").exists()
