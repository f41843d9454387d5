import asyncio
from datetime import timedelta

import pytest

from hmz.flows import (
    Budget,
    CPUEnvMixin,
    EnvUnavailable,
    GitWorktreeEnvMixin,
    GPUEnvMixin,
    InputError,
    MemoryEnvMixin,
    ResourceUnmet,
)

pytestmark = [pytest.mark.real("slurm"), pytest.mark.xdist_group("slurm")]

GIB = 1024**3


def role_needing(runs, **needs):
    bases = (runs.Box, CPUEnvMixin, MemoryEnvMixin, GPUEnvMixin)
    needs = {"cpu_count": 0, "memory": 0, "gpu_count": 0} | needs
    return type("Node", bases, {f"_{name}": value for name, value in needs.items()})


def stub_program(sealed, program, script):
    path = sealed.root / program / program
    path.parent.mkdir()
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    sealed.export(PATH=f"{path.parent}:{sealed.variables['PATH']}")


async def test_needs_budget_and_settings_become_the_job(sealed, runs, slurm, eventually):
    runs.write_settings(
        "[plugins.slurm]\naccount = 'physics'\noptions = ['--comment=a b', '--mem=1G']"
    )
    # As if hmz itself ran in a job.
    sealed.export(SLURM_JOB_ID="999", SLURM_CPUS_PER_TASK="64", SLURM_MEM_PER_CPU="99999")

    async def work(box):
        _, step, _ = await box.exec("echo $SLURM_JOB_ID.$SLURM_STEP_ID $CUDA_VISIBLE_DEVICES $PWD")
        assert step.split() == [f"{slurm.jobs()[0]}.0", "0,1", str(sealed.project)]
        return slurm.jobs("%j|%P|%C|%m|%l|%a|%k")

    needs = role_needing(runs, cpu_count=3, memory=5 * GIB, gpu_count=2)
    budget = Budget(duration=timedelta(minutes=90))
    jobs = await runs(work, needs=needs, budget=budget, box="slurm")
    assert jobs == ["hmz-box|lab|3|5G|1:30:00|physics|a b"]
    await eventually(lambda: not slurm.jobs())


async def test_the_summary_says_where_work_is_kept(sealed, runs, slurm):
    async def work(box):
        tree = await box.derive_worktree()
        await tree.write("new", b"1")
        return tree.workdir

    folder = await runs(work, needs=type("Box", (runs.Box, GitWorktreeEnvMixin), {}), box="slurm")
    assert runs.seen("notice", "text")[-1].startswith(f"work is kept in slurm:{folder}; to merge")


async def test_a_fan_out_over_three_nodes(runs, slurm):
    async def work(**boxes):
        barrier = (
            "touch $SLURMD_NODENAME; until set -- node?; [ $# = 3 ]; do sleep 0.1; done; echo $@"
        )
        return await asyncio.gather(*(box.exec(barrier, timeout=60) for box in boxes.values()))

    done = await runs(
        work, needs=role_needing(runs, cpu_count=4), **dict.fromkeys("abc", slurm.env)
    )
    assert done == [(0, "node1 node2 node3\n", "")] * 3


async def test_roles_queue_together_and_the_wait_is_shown(runs, slurm, eventually):
    blocker = slurm.fill("plain")

    async def work(a, b):
        return slurm.jobs("%T")

    def count_notices(role):
        notices = runs.seen("notice", "text")
        return sum(text.startswith(role) and "in the queue for 0:00" in text for text in notices)

    running = asyncio.create_task(runs(work, a="slurm@plain", b="slurm@plain"))
    await eventually(lambda: count_notices("a:") > 1 and count_notices("b:") > 1)
    slurm("scancel", blocker)
    assert await running == ["RUNNING", "RUNNING"]


@pytest.mark.parametrize(
    ("partition", "needs", "hours"),
    [
        ("lab", {"cpu_count": 5}, 1),
        ("lab", {"cpu_count": 500}, 1),
        ("lab", {"memory": 9 * GIB}, 1),
        ("lab", {"gpu_count": 3}, 1),
        ("plain", {"gpu_count": 1}, 1),
        ("short", {}, 1),
    ],
)
async def test_a_request_that_no_node_could_meet(runs, slurm, partition, needs, hours):
    budget = Budget(duration=timedelta(hours=hours))
    options = {"needs": role_needing(runs, **needs), "budget": budget}
    message = await runs.refusal(ResourceUnmet, **options, box=f"slurm@{partition}")
    assert "can never grant" in message
    assert not slurm.jobs()


@pytest.mark.parametrize(
    ("partition", "needs", "options"),
    [
        ("plain", {"cpu_count": 3}, []),
        ("plain", {"memory": 5 * GIB}, []),
        ("lab", {"gpu_count": 2}, []),
        ("lab", {}, ["--exclusive", "--exclude=node[1,3]"]),
    ],
)
async def test_roles_that_fit_only_one_at_a_time(runs, slurm, partition, needs, options):
    runs.write_settings(f"[plugins.slurm]\noptions = {options}")
    places = dict.fromkeys("ab", f"slurm@{partition}")
    message = await runs.refusal(ResourceUnmet, needs=role_needing(runs, **needs), **places)
    assert "while this run holds a job for" in message
    assert not slurm.jobs()


@pytest.mark.parametrize("obstacle", ["busy", "drained"])
async def test_a_role_waits_for_a_node_that_may_come_free(runs, slurm, eventually, obstacle):
    runs.write_settings("[plugins.slurm]\noptions = ['--exclusive', '--exclude=node3']")
    drain = ("scontrol", "update", "NodeName=node1", "Reason=repair")
    blocker = slurm.fill("plain") if obstacle == "busy" else slurm(*drain, "State=DRAIN")

    async def work(a, b):
        return slurm.jobs("%T")

    def has_waited():
        return sum("has been in the queue" in text for text in runs.seen("notice", "text")) > 1

    running = asyncio.create_task(runs(work, a="slurm", b="slurm"))
    try:
        await eventually(lambda: running.done() or has_waited())
    finally:
        slurm("scancel", blocker) if blocker else slurm(*drain, "State=RESUME")
    assert await running == ["RUNNING", "RUNNING"]


@pytest.mark.parametrize(
    ("reason", "limit", "is_permanent"),
    [
        ("QOSMaxJobsPerUserLimit", "MaxJobsPU=1(1) MaxJobsAccruePU=N(0)", True),
        ("QOSMaxJobsPerUserLimit", "MaxJobsPU=2(2) MaxJobsAccruePU=1(0)", False),
        ("AssocGrpMemLimit", "GrpTRES=cpu=N(2),mem=3072(2048),node=N(1)", True),
        ("AssocGrpMemLimit", "GrpTRES=cpu=N(4),mem=4096(4096),node=1(1)", False),
        ("QOSMinGRES", "", True),
    ],
)
async def test_an_accounts_limit_ends_the_wait_only_if_the_run_alone_is_over_it(
    sealed, runs, slurm, eventually, reason, limit, is_permanent
):
    # Real limits need slurmdbd and a database, so stub the output that Slurm 22.05 prints.
    slurm("salloc", "--no-shell", "--partition=plain", "--cpus-per-task=2")
    (blocker,) = slurm.jobs()
    reword = f"sed -E 's/^PENDING .*/PENDING {reason}/'"
    stub_program(sealed, "squeue", f'{sealed.require("squeue")} "$@" | {reword}')
    stub_program(sealed, "scontrol", f"echo '    {limit}'")

    async def work(a, b):
        return "ran"

    def has_waited():
        return sum(reason in text for text in runs.seen("notice", "text")) > 1

    needs = role_needing(runs, cpu_count=2)
    running = asyncio.create_task(runs(work, needs=needs, a="slurm@plain", b="slurm@plain"))
    if is_permanent:
        with pytest.raises(ResourceUnmet, match=reason):
            await asyncio.wait_for(running, 60)
    else:
        await eventually(lambda: running.done() or has_waited())
        slurm("scancel", blocker)
        assert await running == "ran"


async def test_gpu_memory_is_that_of_the_gpus_in_the_job(sealed, runs, slurm, eventually):
    stub_program(sealed, "nvidia-smi", "echo '0, GPU-a, 40960'; echo '1, GPU-b, 16384'")

    async def work(box):
        return slurm.jobs("%N")

    assert await runs(work, needs=role_needing(runs, gpu_memory=32 * GIB), box="slurm") == ["node3"]
    both = role_needing(runs, gpu_count=2, gpu_memory=32 * GIB)
    assert "gpu_memory" in await runs.refusal(ResourceUnmet, needs=both, box="slurm")
    await eventually(lambda: not slurm.jobs())


async def test_one_refusal_takes_the_other_roles_out_of_the_queue(runs, slurm):
    blocker = slurm.fill("plain")
    message = await runs.refusal(EnvUnavailable, a="slurm@plain", b="slurm@nowhere")
    assert "nvalid partition" in message
    assert slurm.jobs() == [blocker]


async def test_bad_input(runs, slurm):
    assert "is not a partition" in await runs.refusal(InputError, box="slurm@-p")
    runs.write_settings("[plugins.slurm]\noptions = ['sleep']")
    assert "plugins.slurm.options.0" in await runs.refusal(InputError, box="slurm")
    runs.write_settings("[plugins.slurm]\noptions = ['--no-such-thing']")
    assert "unrecognized option" in await runs.refusal(EnvUnavailable, box="slurm")


async def test_a_job_cancelled_in_the_queue(runs, slurm, eventually):
    blocker = slurm.fill("plain")
    refusal = asyncio.create_task(runs.refusal(EnvUnavailable, box="slurm@plain"))
    slurm("scancel", *await eventually(lambda: set(slurm.jobs()) - {blocker}))
    assert "was cancelled before it started" in await refusal


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("scancel $SLURM_JOB_ID", "was cancelled"),
        # Slurm looks at time limits only twice a minute.
        pytest.param(
            "scontrol update JobId=$SLURM_JOB_ID EndTime=now+1",
            "reached its time limit",
            marks=pytest.mark.slow,
        ),
    ],
    ids=["cancelled", "timed-out"],
)
async def test_a_job_that_ends_under_a_command(runs, slurm, command, message):
    async def work(box):
        for script in (f"{command} && sleep 300", "true"):
            with pytest.raises(EnvUnavailable, match=message):
                await box.exec(script)
        return box.available

    budget = Budget(duration=timedelta(minutes=5))
    assert await runs(work, budget=budget, box=slurm.env) is False


async def test_a_jobs_progress_is_logged(runs, slurm, caplog):
    caplog.set_level("DEBUG", "hmz.env.slurm")

    async def work(box):
        return slurm.jobs()[0]

    job = await runs(work, box=slurm.env)
    assert "box: running salloc --job-name=hmz-box --partition=lab" in caplog.text
    assert f"box: Slurm job {job} was granted" in caplog.messages
    assert f"box: salloc has exited (job: {job})" in caplog.messages
