"""Two machines of one place, such as two Slurm jobs, which see each other's folders."""

import asyncio
from pathlib import Path

from hmz_testkit.conformance import eventually


async def test_a_machine_keeps_the_scratch_folder_that_the_other_made(cluster):
    async def body(first, second):
        await (await first.derive_scratch("notes")).exec("touch note")
        return (await (await second.derive_scratch("notes")).exec("ls"))[1]

    assert await cluster(body) == "note\n"


async def test_a_machine_keeps_a_worktree_that_the_other_was_still_setting_up(project, cluster):
    started, go_on = (project.folder / ".git" / name for name in ("started", "go-on"))
    project.configure(setup=f"touch {started}; until test -e {go_on}; do sleep 0.05; done")

    async def body(first, second):
        deriving = asyncio.create_task(first.derive_worktree())
        await eventually(lambda: started.exists() or deriving.done(), "the set-up to start")
        await second.derive_scratch("notes")
        go_on.touch()
        await (worktree := await deriving).exec("echo work > new")
        return Path(worktree.workdir)

    assert (await cluster(body) / "new").read_text() == "work\n"
    ref = project.sh("git for-each-ref --format='%(refname)' refs/hmz/work")
    assert project.sh(f"git show {ref}:new") == "work"
