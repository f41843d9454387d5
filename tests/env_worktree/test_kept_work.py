"""What a run says of the worktrees that it kept: it recommends merging only what passed."""

from contextlib import suppress

import pytest

from hmz.flows import CostExceeded
from hmz.sdk import Hmz

pytestmark = pytest.mark.slow


def last_work():
    *_, ended = Hmz().runs.events("last")
    return ended.artifacts["work"]


def ending(outcome):
    async def body(workspace):
        await workspace.exec("echo 2 > a; printf '1\\n2\\n' > c")
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    return body


@pytest.mark.parametrize("outcome", [None, False, LookupError(), CostExceeded()], ids=repr)
async def test_a_runs_work_is_recommended_only_if_the_run_passed(project, outcome):
    with suppress(LookupError, CostExceeded):
        await project.run(ending(outcome), env="worktree")
    [work], [note] = last_work(), project.notices_at("summary")
    assert (work["folder"], work["diffstat"]) == (str(project.worktrees()[0]), "2 files, +3 -1")
    assert project.sh(f"git show {work['branch']}:a") == "2"
    assert work["branch"] in note
    assert work["passed"] == ("merge" in note.replace(work["folder"], "")) == (outcome is None)


async def test_the_last_call_to_work_in_a_worktree_answers_for_it_after_a_resume_too(project):
    attempts = {"green": [True], "red": [False], "fixed": [False, True], "raised": [LookupError()]}

    async def derives(workspace):
        return await ending(False)(await workspace.derive_worktree())

    async def body(workspace):
        trees = {label: await workspace.derive_worktree() for label in attempts}
        if is_resumed:
            return
        await project.flow(derives)("", agents={}, envs={}, params={}, label="own")
        for label, outcomes in attempts.items():
            for outcome in outcomes:
                with suppress(LookupError):
                    await project.flow(ending(outcome))(
                        "", agents={}, envs={"workspace": trees[label]}, params={}, label=label
                    )
        raise ZeroDivisionError

    is_resumed = False
    with pytest.raises(ZeroDivisionError):
        await project.run(body, resumable=True)
    assert not any(work["passed"] for work in last_work())
    is_resumed = True
    await project.run(body, resumable=True, resume=True)
    passed = {work["label"]: work["passed"] for work in last_work()}
    assert passed == {"green": True, "red": False, "fixed": True, "raised": False, "own": False}
    advised = [note for note in project.notices_at("summary") if "git merge" in note]
    assert [note.partition(":")[0] for note in advised] == ["green", "fixed"]
