import pytest

from hmz import flows
from hmz.sdk import Hmz, fakes


class Everything(
    flows.LocalEnv,
    flows.BashEnvMixin,
    flows.FilesEnvMixin,
    flows.GitEnvMixin,
    flows.GitWorktreeEnvMixin,
    flows.TemporaryClonedDirEnvMixin,
    flows.ScratchDirEnvMixin,
): ...


@pytest.fixture
def run_in(flow_of):
    return lambda env, body: fakes.run_fake(
        flow_of(body, envs={"here": Everything}), envs={"here": env}
    )


@pytest.mark.parametrize(
    ("command", "status", "stdout"),
    [
        (["make"], 2, "by argv"),
        ("make", 2, "by argv"),
        ("make | tail", 3, "by script"),
        (["false"], 1, ""),
        ("echo 'a  b'", 0, "a  b\n"),
        (["cat", "src/a.py"], 0, "A"),
        (["cat", "missing"], 1, ""),
        (["ls"], 0, "src\n"),
        (["ls", "-l"], 127, ""),
        ("true && rm -r src", 127, ""),
    ],
)
async def test_commands_are_answered_and_recorded(run_in, command, status, stdout):
    table = {("make",): (2, "by argv", ""), "make | tail": (3, "by script", "")}
    env = fakes.FakeEnvDriver({"src/a.py": "A"}, run=table)
    assert (await run_in(env, lambda here: here.exec(command)))[:2] == (status, stdout)
    assert env.commands == [command if isinstance(command, str) else tuple(command)]


async def test_a_run_function_sees_the_folder_that_the_command_runs_in(run_in):
    async def run(command, env):
        await env.write("out", b"built")
        return 0, env.text("in"), ""

    async def body(here):
        return await (await here.derive_subdir(subdir="sub")).exec(["build"])

    env = fakes.FakeEnvDriver({"sub/in": "source"}, run=run)
    assert await run_in(env, body) == (0, "source", "")
    assert env.files == {"sub/in": b"source", "sub/out": b"built"}


async def test_a_rewind_restores_a_snapshot(run_in):
    async def body(here):
        await here.write("a", b"2")
        ref = await here.snapshot()
        await here.write("b", b"3")
        await here.rewind("HEAD")
        assert env.files == {"a": b"1"}
        await here.rewind(ref)
        assert await here.snapshots() == [ref]
        with pytest.raises(flows.RewindError):
            await here.rewind("nonsense")

    env = fakes.FakeEnvDriver({"a": "1"})
    await run_in(env, body)
    assert env.files == {"a": b"2"}


async def test_derived_folders_are_isolated_and_temporary_ones_end_with_the_call(run_in):
    async def body(here):
        tree, clone = await here.derive_worktree(), await here.derive_temp_clone("../x")
        scratch = await here.derive_scratch("../x")
        assert (await tree.read("a"), await clone.read("a")) == (b"1", b"1")
        with pytest.raises(flows.EnvFileNotFound):
            await scratch.read("a")
        for folder in (tree, clone, scratch):
            await folder.write("a", b"2")
        assert await (await here.derive_temp_clone("../x")).read("a") == b"2"
        return tree.workdir, clone.workdir, scratch.workdir

    env = fakes.FakeEnvDriver({"a": "1"})
    tree, *temporary = await run_in(env, body)
    assert (env.text("a"), env.text(tree / "a")) == ("1", "2")
    for folder in temporary:
        with pytest.raises(flows.EnvFileNotFound):
            env.text(folder / "a")


@pytest.mark.parametrize("base", [flows.Env, flows.LocalEnv])
async def test_a_role_left_out_gets_the_machine_it_needs(flow_of, base):
    class Trainer(base, flows.GPUEnvMixin):
        _gpu_count = 4

    async def body(box):
        return box.role

    train = flow_of(body, envs={"box": Trainer})
    assert await fakes.run_fake(train) == "box"
    with pytest.raises(flows.ResourceUnmet):
        await fakes.run_fake(train, envs={"box": fakes.FakeEnvDriver(gpu_count=3)})


@pytest.mark.parametrize("options", [{"backend": "ssh"}, {"capabilities": [flows.BashEnvMixin]}])
async def test_a_fake_that_offers_too_little_is_refused(run_in, options):
    with pytest.raises(flows.CapabilityMissing):
        await run_in(fakes.FakeEnvDriver(**options), None)


async def outcome(work):
    try:
        return await work
    except flows.EnvError as error:
        return type(error)


async def rewinds_by_name(here):
    await here.snapshot("one")
    await here.write("a", b"2")
    await here.rewind("one")
    assert await here.read("a") == b"1"


async def shares_snapshots_by_ref_alone(here):
    tree = await here.derive_worktree()
    await here.write("a", b"2")
    ref = await here.snapshot("one")
    assert await outcome(tree.rewind("one")) is flows.RewindError
    own = await tree.snapshot("one")
    await tree.rewind(ref)
    assert (await tree.read("a"), await tree.snapshots()) == (b"2", [own])
    assert await (await here.derive_worktree(ref=own)).read("a") == b"1"


async def keeps_a_subfolder_in_its_place(here):
    await here.write("sub/b", b"1")
    ref = await here.snapshot()
    sub = await here.derive_subdir(subdir="sub")
    await here.write("a", b"2")
    await sub.write("b", b"2")
    await sub.rewind(ref)
    assert (await here.read("a"), await sub.read("b")) == (b"2", b"1")
    assert await (await sub.derive_worktree(ref=ref)).read("b") == b"1"


async def knows_its_refs(here):
    assert await outcome(here.derive_worktree(ref="nope")) is flows.WorktreeError
    for ref in ("HEAD", "HEAD~0", "main", "topic"):
        assert await (await here.derive_worktree(ref=ref)).read("a") == b"1"
        await here.write("b", b"2")
        await here.rewind(ref)
        assert await outcome(here.read("b")) is flows.EnvFileNotFound


async def tells_folders_from_files(here):
    await here.derive_subdir(subdir="sub/deep")
    assert (await here.exec(["ls", "sub/deep"]))[:2] == (0, "")
    assert (await here.exec(["ls"]))[:2] == (0, "a\nsub\n")
    for path in ("a/x", "sub"):
        with pytest.raises(flows.EnvError):
            await here.write(path, b"")


@pytest.mark.parametrize("where", ["fake", pytest.param("git", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "body",
    [
        rewinds_by_name,
        shares_snapshots_by_ref_alone,
        keeps_a_subfolder_in_its_place,
        knows_its_refs,
        tells_folders_from_files,
    ],
)
async def test_the_fake_agrees_with_git(request, flow_of, run_in, where, body):
    if where == "fake":
        await run_in(fakes.FakeEnvDriver({"a": "1"}, refs=["topic"]), body)
        return
    sealed = request.getfixturevalue("sealed")
    commit = "printf 1 > a && git add a && git commit -m a && git branch -M main"
    sealed.run("sh", "-c", f"{commit} && git branch topic").check_returncode()
    await Hmz().run(flow_of(body, envs={"here": Everything}), "Agree.")


@pytest.mark.parametrize("dir", [None, "../tree"])
async def test_a_resumed_run_gets_its_worktrees_back(tmp_path, dir):
    class Envs(flows.EnvCollection):
        here: Everything

    resumable = flows.flow(
        agents=flows.AgentCollection, envs=Envs, params=flows.FlowParams, resumable=True
    )
    seen = []

    @resumable
    async def callee(task, *, agents, envs, params, ctx):
        seen.append((envs["here"].workdir, dict(ctx.state), await envs["here"].read("a")))
        ctx.state["round"] = 1
        await envs["here"].write("a", b"2")
        raise ValueError

    @resumable
    async def caller(task, *, agents, envs, params, ctx):
        tree = await envs["here"].derive_worktree(dir=dir)
        await callee(task, agents={}, envs={"here": tree}, params={})

    env = fakes.FakeEnvDriver({"a": "1"})
    for resume in (False, True) if dir else (False, True, False):
        with pytest.raises(ValueError):  # noqa: PT011
            await fakes.run_fake(caller, local=env, journal=tmp_path / "journal", resume=resume)
    first, resumed, *fresh = seen
    assert resumed == (first[0], {"round": 1}, b"2")
    assert [one[1:] for one in fresh] == ([] if dir else [({}, b"1")])
