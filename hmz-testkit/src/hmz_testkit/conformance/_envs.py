"""`EnvSuite`, the conformance tests that every kind of environment must pass."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import pytest
from anyio.abc import ByteStream

from hmz import flows
from hmz.flows import Agent, BashEnvMixin, CPUEnvMixin, Env, FilesEnvMixin, Flow
from hmz.plugins import (
    Fence,
    Machine,
    SessionHook,
    SessionHookSpec,
    SessionOpening,
    SessionSetup,
    limits,
)
from hmz.sdk import Hmz, Run
from hmz_testkit.conformance._harness import READ_ONLY
from hmz_testkit.conformance._processes import ProcessTracker, Sleeper
from hmz_testkit.conformance._running_flow import DEADLINE, running_flow, skip_undeclared
from hmz_testkit.sealed import Sealed

_AWKWARD_NAME = "a b 'c' \"d\" $HOME `e` \\ * é€"
_INIT_REPOSITORY = """
git init -q . && git config user.name Suite && git config user.email suite@example.com
echo one > tracked && echo ignored > .gitignore && git add . && git commit -qm One
"""


class EnvHarness:
    """Starts runs in the environment under test, with the `fake` CLI as the agent."""

    def __init__(self, env: str, sealed: Sealed) -> None:
        self.env = env
        self.sealed = sealed
        self._session_hooks: dict[str, SessionHookSpec] = {}

    @asynccontextmanager
    async def running(
        self, *mixins: type, agent: type = Agent, **needs: int
    ) -> AsyncIterator[tuple[Any, Agent]]:
        """Start a run, and yield its environment and its agent.

        Skips the test if the environment does not support `mixins`, and fails it if the run
        leaves a process behind. `needs` are attributes of the role, such as `_cpu_count`.
        `agent` is the agent's role.
        """
        bases = (Env, BashEnvMixin, FilesEnvMixin, CPUEnvMixin, *mixins)

        def start(flow: Flow[None]) -> Run:
            hmz = Hmz()
            hmz.plugins.session_hooks.update(self._session_hooks)
            return hmz.run(flow, "Conform.", ["fake"], {"box": self.env}, budget=DEADLINE)

        envs = {"box": type("Box", bases, needs)}
        try:
            async with (
                ProcessTracker(self.sealed.root),
                running_flow(start, {"agent": agent}, envs) as flow,
            ):
                yield flow.envs["box"], flow.agents["agent"]
        except flows.CapabilityMissing:
            if not mixins and agent is Agent:
                raise
            skip_undeclared(" and ".join(mixin.__name__ for mixin in mixins) or "can_forward")

    visit = running  # The older name.

    @asynccontextmanager
    async def machine(self) -> AsyncIterator[tuple[Machine, str]]:
        """Start a run, and yield its environment's machine, as a plugin gets it, and workdir."""
        machines: list[Machine] = []

        class Hook(SessionHook):
            async def prepare(self, setup: SessionSetup, opening: SessionOpening) -> SessionSetup:
                machines.append(opening.machine)
                return setup

        self._session_hooks["suite"] = SessionHookSpec(name="suite", implementation=Hook)
        async with self.running() as (box, agent):
            await agent.run("Begin.", session=await agent.spawn(), env=box)
            yield machines[0], str(box.workdir)


async def _output(box: Any, script: str) -> str:
    status, stdout, stderr = await box.exec(script)
    assert status == 0, stderr
    return str(stdout).strip()


async def _exists(box: Any, path: object) -> bool:
    return bool((await box.exec(["test", "-e", str(path)]))[0] == 0)


async def _repository(box: Any) -> Any:
    repository = await box.derive_subdir(subdir="a repository")
    await _output(repository, _INIT_REPOSITORY)
    return repository


@pytest.mark.asyncio
class EnvSuite:
    """Tests a kind of environment.

    Subclass it as `Test...` and define a fixture `env` that returns the environment as `-e` takes
    it. The tests write to its workdir, and its processes must be in this machine's process table.
    """

    @pytest.fixture
    def harness(self, visits: EnvHarness) -> EnvHarness:
        """Return the `EnvHarness` for `env`."""
        return visits

    @pytest.fixture
    def visits(self, sealed: Sealed, env: str) -> EnvHarness:
        """The older name of `harness`. It creates the object, so either can be overridden."""
        return EnvHarness(env, sealed)

    async def test_commands_get_their_arguments_and_give_their_status(
        self, harness: EnvHarness
    ) -> None:
        async with harness.running() as (box, _):
            assert box.available
            assert box.backend == harness.env.partition("/")[0].partition("@")[0]
            arguments = [_AWKWARD_NAME, "", "-n", "two\nlines"]
            echoed = "".join(f"{argument}|" for argument in arguments)
            assert await box.exec(["printf", "%s|", *arguments]) == (0, echoed, "")
            script = "[[ a == a ]] && echo out; echo err >&2; cat; exit 255"
            assert await box.exec(script) == (255, "out\n", "err\n")
            assert len((await box.exec("head -c 5000000 /dev/zero"))[1]) == 5_000_000
            answers = await asyncio.gather(*(_output(box, f"echo {n}") for n in range(16)))
            assert answers == [str(n) for n in range(16)]

    async def test_a_command_that_prints_too_much_finishes_and_its_tail_is_kept(
        self, harness: EnvHarness, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        monkeypatch.setattr(limits, "COMMAND_OUTPUT_BYTES", 2 * limits.MIB)
        async with harness.running() as (box, _):
            script = "yes failing | head -n 500000; echo last; echo why >&2; exit 7"
            status, stdout, stderr = await box.exec(script)
        note, _, tail = stdout.partition("\n")
        assert (status, stderr) == (7, "why\n")
        assert note == f"[hmz: the first {4_000_005 - len(tail)} bytes were cut]"
        assert tail == "failing\n" * (limits.COMMAND_TAIL_BYTES // 8 - 1) + "last\n"

    async def test_files_and_subfolders_keep_every_byte_and_name(self, harness: EnvHarness) -> None:
        data = bytes(range(256)) + os.urandom(3_000_000)
        async with harness.running() as (box, _):
            await box.write(f"{_AWKWARD_NAME}/deep/-{_AWKWARD_NAME}", data)
            inner = await box.derive_subdir(subdir=f"{_AWKWARD_NAME}/deep")
            assert inner.workdir == box.workdir / _AWKWARD_NAME / "deep"
            assert (await inner.exec(["cp", "--", f"-{_AWKWARD_NAME}", "copy"]))[0] == 0
            is_intact = await box.read(inner.workdir / "copy") == data
            assert is_intact
            await _output(inner, "chmod +x copy")
            await inner.write("copy", b"")
            assert await _output(inner, "test -x copy && wc -c < copy") == "0"

    async def test_what_is_missing_or_forbidden_has_a_typed_error(
        self, harness: EnvHarness
    ) -> None:
        async with harness.running() as (box, _):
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

    async def test_an_unmet_need_or_a_missing_workdir_is_refused(self, harness: EnvHarness) -> None:
        """A run is refused if the machine lacks a resource or the workdir does not exist."""
        with pytest.raises(flows.ResourceUnmet):
            async with harness.running(_cpu_count=30_000):
                pass
        with pytest.raises(flows.ResourceUnmet):
            async with harness.running(flows.MemoryEnvMixin, _memory=1 << 50):
                pass
        harness.env = f"{harness.env.partition('/')[0]}{harness.sealed.root}/absent"
        with pytest.raises(flows.EnvError):
            async with harness.running():
                pass

    async def test_a_timeout_a_cancellation_and_the_end_each_kill_the_tree(
        self, harness: EnvHarness
    ) -> None:
        """A timeout, a cancellation and the end of the run each kill a command's descendants."""
        timed_out, cancelled, background = Sleeper(), Sleeper(), Sleeper()
        async with harness.running() as (box, _):
            await _output(box, background.orphan_command)
            await background.started()
            with pytest.raises(flows.EnvCommandTimeout):
                await box.exec(f"{timed_out.orphan_command}; {timed_out.command}", timeout=1)
            await timed_out.died()
            command = asyncio.create_task(box.exec(f"{cancelled.orphan_command}; sleep 600"))
            await cancelled.started()
            command.cancel()
            await cancelled.died()
            assert background.is_alive, "a background process was killed before the run ended"
        await background.died()

    async def test_an_agent_works_here_and_only_inside_its_fence(self, harness: EnvHarness) -> None:
        async with harness.running() as (box, agent):
            inner = await box.derive_subdir(subdir="inner")
            prompt = "[[bash: echo ivory > made; touch ../outside]]"
            await agent.run(prompt, session=await agent.spawn(), env=inner)
            assert await inner.read("made") == b"ivory\n"
            reader = agent.derive(permission=READ_ONLY)
            try:
                prompt = "[[bash: rm made; touch more]]"
                await reader.run(prompt, session=await reader.spawn(), env=inner)
            except flows.HarnessSandboxed:
                skip_undeclared("a fence")
            assert await _output(inner, "ls") == "made"
            assert not await _exists(box, "outside")

    async def test_worktrees_are_apart_and_an_agent_can_commit_in_one(
        self, harness: EnvHarness
    ) -> None:
        """Worktrees are isolated from each other, and an agent can commit in one."""
        async with harness.running(flows.GitWorktreeEnvMixin) as (box, agent):
            repository = await _repository(box)
            first, second = await asyncio.gather(*(repository.derive_worktree() for _ in range(2)))
            prompt = "[[bash: echo two > tracked && git commit -qam Two]]"
            await agent.run(prompt, session=await agent.spawn(), env=first)
            assert await _output(first, "git log -1 --format=%s") == "Two"
            assert await second.read("tracked") == await repository.read("tracked") == b"one\n"
            with pytest.raises(flows.WorktreeError):
                await repository.derive_worktree(ref="no-such-ref")

    async def test_work_on_branches_is_committed_and_merged(self, harness: EnvHarness) -> None:
        async with harness.running(flows.GitWorktreeEnvMixin, flows.GitRepoEnvMixin) as (box, _):
            repository = await _repository(box)
            first, second = [await repository.derive_worktree(branch=name) for name in "ab"]
            for tree, text in ((first, b"two\n"), (second, b"three\n")):
                await tree.write("tracked", text)
                assert f"+{text.decode()}" in await tree.diff()
                assert await tree.commit(_AWKWARD_NAME) == await tree.head()
            with pytest.raises(flows.MergeConflict) as conflict:
                await second.merge("a")
            assert (conflict.value.files, await second.read("tracked")) == (["tracked"], b"three\n")
            assert await repository.remove_worktree(first) == "a"
            assert not await _exists(box, first.workdir)
            await repository.merge("a")
            assert await _output(repository, "git log -1 --format=%s") == _AWKWARD_NAME

    async def test_a_rewind_restores_all_but_ignored_files(self, harness: EnvHarness) -> None:
        async with harness.running(flows.GitEnvMixin) as (box, _):
            repository = await _repository(box)
            await _output(repository, "echo two > tracked; echo new > untracked; echo a > ignored")
            status = "git status --short; git rev-parse HEAD; cat tracked untracked"
            before = await _output(repository, status)
            ref = await repository.snapshot()
            assert await _output(repository, status) == before
            await _output(repository, "rm untracked; echo 3 | tee tracked later ignored")
            await repository.rewind(ref)
            assert await _output(repository, status) == before
            assert await repository.read("ignored") == b"3\n"
            assert await repository.snapshots() == [ref]
            with pytest.raises(flows.RewindError):
                await repository.rewind("no-such-ref")

    async def test_a_copy_is_apart_and_can_be_destroyed(self, harness: EnvHarness) -> None:
        """A temporary clone is isolated from the original, and can be destroyed."""
        async with harness.running(flows.TemporaryClonedDirEnvMixin) as (box, _):
            await box.write(_AWKWARD_NAME, b"original")
            copy = await box.derive_temp_clone("copy")
            assert await copy.read(_AWKWARD_NAME) == b"original"
            await copy.write(_AWKWARD_NAME, b"changed")
            assert await box.read(_AWKWARD_NAME) == b"original"
            await box.destroy_temp_clone("copy")
            assert not await _exists(box, copy.workdir)

    async def test_a_scratch_folder_is_empty_and_can_be_destroyed(
        self, harness: EnvHarness
    ) -> None:
        async with harness.running(flows.ScratchDirEnvMixin) as (box, _):
            scratch = await box.derive_scratch("notes")
            assert await _output(scratch, "ls -A; touch note") == ""
            assert not await _exists(box, "note")
            await box.destroy_scratch("notes")
            assert not await _exists(box, scratch.workdir)

    async def test_a_fenced_agent_there_reaches_its_roles_tools_and_programs(
        self, harness: EnvHarness
    ) -> None:
        calls: list[str] = []

        class Role(Agent, flows.ToolsAgentMixin):
            _tools = (flows.Tool("ring", "Rings.", lambda: calls.append("tool")),)
            _clis = (
                flows.Cli("bell", "A bell.", [flows.CliCommand("ring", "Rings.", lambda: "é")]),
            )

        async with harness.running(agent=Role) as (box, agent):
            script = "[[tool: ring]] [[bash: bell ring > rung; bell 2> usage; echo $? >> rung]]"
            await agent.run(script, session=await agent.spawn(), env=box)
            assert calls == ["tool"]
            assert await box.read("rung") == "é\n2\n".encode()
            assert (await box.read("usage")).startswith(b"usage: bell")

    async def test_a_forwarded_port_carries_bytes_both_ways_until_it_is_closed(
        self, harness: EnvHarness
    ) -> None:
        async with harness.machine() as (machine, workdir):
            if not machine.can_forward_port:
                skip_undeclared("can_forward_port")
            connections: asyncio.Queue[ByteStream] = asyncio.Queue()
            forward = await machine.forward_port(connections.put_nowait)
            connect = f"exec 3<>/dev/tcp/127.0.0.1/{forward.port}"
            script = f"{connect} && echo ping >&3 && wc -c <&3"
            client = asyncio.create_task(machine.run(script, cwd=workdir))
            async with await connections.get() as stream:
                assert await stream.receive() == b"ping\n"
                await stream.send(bytes(3_000_000))
            assert int((await client).stdout) == 3_000_000
            assert forward.is_open
            await forward.aclose()
            assert not forward.is_open
            assert b"refused" in (await machine.run(connect, cwd=workdir)).stderr

    async def test_a_process_with_its_own_network_reaches_a_forwarded_port_and_no_other_server(
        self, harness: EnvHarness
    ) -> None:
        async with harness.machine() as (machine, workdir):
            try:
                await machine.check_network_fence()
            except flows.EnvUnavailable:
                skip_undeclared("check_network_fence")
            connections: asyncio.Queue[ByteStream] = asyncio.Queue()
            forward = await machine.forward_port(connections.put_nowait, fenced_only=True)
            with socket.create_server(("127.0.0.1", 0)) as other:
                ports = (forward.port, other.getsockname()[1])
                script = "; ".join(f"echo ping > /dev/tcp/127.0.0.1/{port}" for port in ports)
                fence = Fence(flows.Permission(), workdir, ports=(forward.port,))
                process = await machine.start(["bash", "-c", script], cwd=workdir, fence=fence)
                async with await connections.get() as stream:
                    assert await stream.receive() == b"ping\n"
                assert await process.wait() == 1
