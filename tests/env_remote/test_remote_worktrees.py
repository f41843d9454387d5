import sys

import pytest

from hmz.flows import GitWorktreeEnvMixin

pytestmark = pytest.mark.real("ssh", "slurm")


async def test_a_derived_worktree_is_set_up_on_its_machine(runs, remote):
    async def work(box):
        await box.exec(
            "git init -q; echo .env > .gitignore; echo A=1 > .env; git add .gitignore; "
            "git -c user.name=a -c user.email=a@example.com commit -qm Ignore"
        )
        tree = await box.derive_worktree()
        return tree.workdir, await tree.exec("cat .env; command -v python")

    setup = f"{sys.executable} -m venv --without-pip .venv"
    runs.write_settings(f'[worktree]\ncopy = [".env"]\nsetup = "{setup}"')
    needs = type("Box", (runs.Box, GitWorktreeEnvMixin), {})
    folder, done = await runs(work, needs=needs, box=remote.env)
    assert done == (0, f"A=1\n{folder}/.venv/bin/python\n", "")
    assert not any("work is kept" in text for text in runs.seen("notice", "text"))
