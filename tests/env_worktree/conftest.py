import json
import subprocess
from pathlib import Path

import pytest

from hmz import flows
from hmz.plugins import EnvKind, EnvKindSpec, Workspace, events, hookimpl
from hmz.sdk import Hmz
from hmz_env_local import LocalMachine


class AllMixins(
    flows.LocalEnv,
    flows.BashEnvMixin,
    flows.FilesEnvMixin,
    flows.GitEnvMixin,
    flows.GitRepoEnvMixin,
    flows.GitWorktreeEnvMixin,
    flows.TemporaryClonedDirEnvMixin,
    flows.ScratchDirEnvMixin,
): ...


class Envs(flows.EnvCollection):
    workspace: AllMixins


class Project:
    """A repository with one commit, in which runs are started."""

    def __init__(self, sealed):
        self.folder = sealed.project
        self.store = Hmz().folders.state / "work"
        self.notices = []
        self._variables = dict(sealed.variables)
        self.sh("mkdir sub; echo 1 > a; echo 1 > sub/b; echo '*.log' > .gitignore")
        self.sh("git add . && git commit -m Files")

    def sh(self, script, folder=None):
        return subprocess.check_output(
            ["sh", "-ec", script], cwd=folder or self.folder, env=self._variables, text=True
        ).strip()

    def add_submodule(self):
        """Add the submodule `lib`, which contains the file `c`."""
        self.sh("git init -q ~/lib; cd ~/lib; echo 1 > c; git add c; git commit -qm Start")
        self.sh("git config --global protocol.file.allow always")
        self.sh("git submodule -q add ~/lib lib; git commit -qm Lib")

    def commit(self, files):
        """Write `files`, a mapping from path to text, and commit all that is not ignored."""
        for path, text in files.items():
            (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / path).write_text(text)
        self.sh("git add . && git commit -qm More")

    def configure(self, **worktree):
        """Write the `[worktree]` table."""
        lines = [f"{key} = {json.dumps(value)}" for key, value in worktree.items()]
        (Hmz().folders.config / "config.toml").write_text("\n".join(["[worktree]", *lines]))

    async def outputs(self, *scripts, **options):
        """Run each script in one worktree, and return its output, or None if it fails."""

        async def body(workspace):
            results = [await workspace.exec(script) for script in scripts]
            print(results)
            return [None if status else stdout.strip() for status, stdout, _ in results]

        return await self.run(body, **{"env": "worktree"} | options)

    @staticmethod
    def flow(body, resumable=False):
        @flows.flow(
            agents=flows.AgentCollection, envs=Envs, params=flows.FlowParams, resumable=resumable
        )
        async def trial(task, *, agents, envs, params, ctx):
            return await body(envs["workspace"])

        return trial

    async def run(self, body, *, env=None, folder=".", resumable=False, resume=False):
        self.notices.clear()
        return await Hmz(self.folder / folder).run(
            self.flow(body, resumable),
            "task",
            envs={"workspace": env} if env else None,
            resume=resume,
            observers=[lambda one: isinstance(one, events.Notice) and self.notices.append(one)],
        )

    def notices_at(self, level):
        return [notice.text for notice in self.notices if notice.level == level]

    def worktrees(self):
        listed = self.sh("git worktree list --porcelain").splitlines()
        return [Path(line[9:]) for line in listed[1:] if line.startswith("worktree ")]


@pytest.fixture
def project(sealed):
    return Project(sealed)


class Box(flows.Env, flows.BashEnvMixin, flows.GitWorktreeEnvMixin, flows.ScratchDirEnvMixin): ...


class TwoBoxes(flows.EnvCollection):
    first: Box
    second: Box


class ClusterKind(EnvKind):
    """Gives each role a machine of its own on one disk, as Slurm does."""

    def __init__(self, services):
        super().__init__(services)
        self._machines = []

    async def open(self, request):
        self._machines.append(machine := await LocalMachine.open())
        workdir = str(self.services.folder)
        return Workspace(machine=machine, workdir=workdir, backend="cluster", is_local=False)

    async def aclose(self, *, finished):
        for machine in self._machines:
            await machine.aclose()


@pytest.fixture
def cluster(project):
    """Return a function that runs `body(first, second)` on two machines of a `ClusterKind`."""

    class Plugin:
        @hookimpl
        def hmz_env_kinds(self):
            return [EnvKindSpec(name="cluster", implementation=ClusterKind)]

    async def run(body):
        @flows.flow(agents=flows.AgentCollection, envs=TwoBoxes, params=flows.FlowParams)
        async def on_both(task, *, agents, envs, params, ctx):
            return await body(envs["first"], envs["second"])

        hmz = Hmz()
        hmz.plugins.register(Plugin(), "cluster")
        return await hmz.run(on_both, "task", envs={"first": "cluster", "second": "cluster"})

    return run
