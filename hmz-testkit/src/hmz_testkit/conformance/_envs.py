"""The environment suite."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import pytest

from hmz import flows
from hmz.flows import Agent, BashEnvMixin, CPUEnvMixin, Env, FilesEnvMixin, Flow
from hmz.sdk import Hmz, Run
from hmz_testkit.conformance._lending import DEADLINE, lend, pass_over
from hmz_testkit.conformance._processes import Census, Sleeper
from hmz_testkit.conformance._trial import READ_ONLY
from hmz_testkit.sealed import Sealed

_ODD = "a b 'c' \"d\" $HOME `e` \\ * é€"
_REPOSITORY = """
git init -q . && git config user.name Suite && git config user.email suite@example.com
echo one > tracked && echo ignored > .gitignore && git add . && git commit -qm One
"""


class Visits:
    """Runs in the environment under test, with the `fake` CLI as their agent."""

    def __init__(self, env: str, sealed: Sealed) -> None:
        self.env = env
        self.sealed = sealed

    @asynccontextmanager
    async def visit(self, *mixins: type, **needs: int) -> AsyncIterator[tuple[Any, Agent]]:
        """Skips the test if `mixins` are not served. Nothing may be left running afterwards."""
        bases = (Env, BashEnvMixin, FilesEnvMixin, CPUEnvMixin, *mixins)

        def start(flow: Flow[None]) -> Run:
            return Hmz().run(flow, "Conform.", ["fake"], {"box": self.env}, budget=DEADLINE)

        census = Census(self.sealed.root)
        try:
            async with lend(start, {"agent": Agent}, {"box": type("Box", bases, needs)}) as loan:
                yield loan.envs["box"], loan.agents["agent"]
        except flows.CapabilityMissing:
            if not mixins:
                raise
            pass_over(" and ".join(mixin.__name__ for mixin in mixins))
        await census.check_none_left()


async def _output(box: Any, script: str) -> str:
    status, stdout, stderr = await box.exec(script)
    assert status == 0, stderr
    return str(stdout).strip()


async def _exists(box: Any, path: object) -> bool:
    return bool((await box.exec(["test", "-e", str(path)]))[0] == 0)


async def _repository(box: Any) -> Any:
    repository = await box.derive_subdir(subdir="a repository")
    await _output(repository, _REPOSITORY)
    return repository


@pytest.mark.asyncio
class EnvSuite:
    """Give it a fixture `env`: an environment as `-e` takes it, whose workdir it may write to.

    The environment's processes must show in this machine's process table.
    """

    @pytest.fixture
    def visits(self, sealed: Sealed, env: str) -> Visits:
        return Visits(env, sealed)

    async def test_commands_get_their_arguments_and_give_their_status(self, visits: Visits) -> None:
        async with visits.visit() as (box, _):
            assert box.available
            assert box.backend == visits.env.partition("/")[0].partition("@")[0]
            arguments = [_ODD, "", "-n", "two\nlines"]
            echoed = "".join(f"{argument}|" for argument in arguments)
            assert await box.exec(["printf", "%s|", *arguments]) == (0, echoed, "")
            script = "[[ a == a ]] && echo out; echo err >&2; cat; exit 255"
            assert await box.exec(script) == (255, "out\n", "err\n")
            assert len((await box.exec("head -c 5000000 /dev/zero"))[1]) == 5_000_000
            answers = await asyncio.gather(*(_output(box, f"echo {n}") for n in range(16)))
            assert answers == [str(n) for n in range(16)]

    async def test_files_and_subfolders_keep_every_byte_and_name(self, visits: Visits) -> None:
        data = bytes(range(256)) + os.urandom(3_000_000)
        async with visits.visit() as (box, _):
            await box.write(f"{_ODD}/deep/-{_ODD}", data)
            inner = await box.derive_subdir(subdir=f"{_ODD}/deep")
            assert inner.workdir == box.workdir / _ODD / "deep"
            assert (await inner.exec(["cp", "--", f"-{_ODD}", "copy"]))[0] == 0
            is_whole = await box.read(inner.workdir / "copy") == data
            assert is_whole
            await _output(inner, "chmod +x copy")
            await inner.write("copy", b"")
            assert await _output(inner, "test -x copy && wc -c < copy") == "0"

    async def test_what_is_missing_or_forbidden_has_a_typed_error(self, visits: Visits) -> None:
        async with visits.visit() as (box, _):
            with pytest.raises(flows.EnvFileNotFound):
                await box.read("absent")
            with pytest.raises(flows.EnvFileNotFound):
                await box.exec(["hmz-no-such-program"])
            await box.write("plain", b"text")
            with pytest.raises(flows.EnvPermissionDenied):
                await box.exec(["./plain"])
            with pytest.raises(flows.EnvError):
                await box.write("plain/inside", b"")
            gone = await box.derive_subdir(subdir="gone")
            await _output(box, "rmdir gone")
            with pytest.raises(flows.EnvUnavailable):
                await gone.exec(["true"])

    async def test_an_unmet_need_or_a_missing_workdir_is_refused(self, visits: Visits) -> None:
        with pytest.raises(flows.ResourceUnmet):
            async with visits.visit(_cpu_count=30_000):
                pass
        with pytest.raises(flows.ResourceUnmet):
            async with visits.visit(flows.MemoryEnvMixin, _memory=1 << 50):
                pass
        visits.env = f"{visits.env.partition('/')[0]}{visits.sealed.root}/absent"
        with pytest.raises(flows.EnvError):
            async with visits.visit():
                pass

    async def test_a_timeout_a_cancellation_and_the_end_each_kill_the_tree(
        self, visits: Visits
    ) -> None:
        late, cancelled, left = Sleeper(), Sleeper(), Sleeper()
        async with visits.visit() as (box, _):
            await _output(box, left.as_stray)
            await left.started()
            with pytest.raises(flows.EnvCommandTimeout):
                await box.exec(f"{late.as_stray}; {late.command}", timeout=1)
            await late.died()
            command = asyncio.create_task(box.exec(f"{cancelled.as_stray}; sleep 600"))
            await cancelled.started()
            command.cancel()
            await cancelled.died()
            assert left.is_alive, "what a finished command left must last as long as the run"
        await left.died()

    async def test_an_agent_works_here_and_only_inside_its_fence(self, visits: Visits) -> None:
        async with visits.visit() as (box, agent):
            inner = await box.derive_subdir(subdir="inner")
            prompt = "[[bash: echo ivory > made; touch ../outside]]"
            await agent.run(prompt, session=await agent.spawn(), env=inner)
            assert await inner.read("made") == b"ivory\n"
            reader = agent.derive(permission=READ_ONLY)
            try:
                prompt = "[[bash: rm made; touch more]]"
                await reader.run(prompt, session=await reader.spawn(), env=inner)
            except flows.HarnessSandboxed:
                pass_over("a fence")
            assert await _output(inner, "ls") == "made"
            assert not await _exists(box, "outside")

    async def test_worktrees_are_apart_and_an_agent_can_commit_in_one(self, visits: Visits) -> None:
        async with visits.visit(flows.GitWorktreeEnvMixin) as (box, agent):
            repository = await _repository(box)
            first, second = await asyncio.gather(*(repository.derive_worktree() for _ in range(2)))
            prompt = "[[bash: echo two > tracked && git commit -qam Two]]"
            await agent.run(prompt, session=await agent.spawn(), env=first)
            assert await _output(first, "git log -1 --format=%s") == "Two"
            assert await second.read("tracked") == await repository.read("tracked") == b"one\n"
            with pytest.raises(flows.WorktreeError):
                await repository.derive_worktree(ref="no-such-ref")

    async def test_a_rewind_restores_all_but_ignored_files(self, visits: Visits) -> None:
        async with visits.visit(flows.GitEnvMixin) as (box, _):
            repository = await _repository(box)
            await _output(repository, "echo two > tracked; echo new > untracked; echo a > ignored")
            look = "git status --short; git rev-parse HEAD; cat tracked untracked"
            before = await _output(repository, look)
            ref = await repository.snapshot()
            assert await _output(repository, look) == before
            await _output(repository, "rm untracked; echo 3 | tee tracked later ignored")
            await repository.rewind(ref)
            assert await _output(repository, look) == before
            assert await repository.read("ignored") == b"3\n"
            assert await repository.snapshots() == [ref]
            with pytest.raises(flows.RewindError):
                await repository.rewind("no-such-ref")

    async def test_a_copy_is_apart_and_can_be_destroyed(self, visits: Visits) -> None:
        async with visits.visit(flows.TemporaryClonedDirEnvMixin) as (box, _):
            await box.write(_ODD, b"original")
            copy = await box.derive_temp_clone("trial")
            assert await copy.read(_ODD) == b"original"
            await copy.write(_ODD, b"changed")
            assert await box.read(_ODD) == b"original"
            await box.destroy_temp_clone("trial")
            assert not await _exists(box, copy.workdir)

    async def test_a_scratch_folder_is_empty_and_can_be_destroyed(self, visits: Visits) -> None:
        async with visits.visit(flows.ScratchDirEnvMixin) as (box, _):
            scratch = await box.derive_scratch("notes")
            assert await _output(scratch, "ls -A; touch note") == ""
            assert not await _exists(box, "note")
            await box.destroy_scratch("notes")
            assert not await _exists(box, scratch.workdir)
