import pytest

from hmz.sdk import Hmz

pytestmark = pytest.mark.slow


async def nothing(workspace):
    pass


async def warnings_of_second(project, first, second):
    """Start a run during another. Return the first's id and the second's warnings."""

    async def body(workspace):
        run = Hmz().runs.get("last").id
        await project.run(nothing, **second)
        return run, project.notices_at("warning")

    return await project.run(body, **first)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({}, {}),
        ({"folder": "sub"}, {"folder": "other"}),
        ({}, {"folder": "..", "env": "local/{project}/sub"}),
    ],
)
async def test_a_second_run_in_a_checkout_is_warned_of_the_first(project, first, second):
    project.sh("mkdir other")
    second = {name: text.format(project=project.folder) for name, text in second.items()}
    run, (warning,) = await warnings_of_second(project, first, second)
    assert warning.startswith(f"run {run} (")
    assert f"is also working in {project.folder}," in warning


@pytest.mark.parametrize(
    ("first", "second"),
    [({"env": "worktree"}, {}), ({}, {"env": "worktree"}), ({}, {"folder": "out.log"})],
)
async def test_runs_in_different_checkouts_are_not_warned(project, first, second):
    project.sh("git worktree add -q --detach out.log")
    assert (await warnings_of_second(project, first, second))[1] == []


async def test_a_run_that_ended_or_crashed_is_no_cause_for_a_warning(project):
    runs = Hmz().runs

    async def copy_files(workspace):
        return {file: file.read_bytes() for file in runs.folder.iterdir() if file.is_file()}

    left_by_a_crash = await project.run(copy_files)
    await project.run(nothing)
    assert project.notices_at("warning") == []
    for file, data in left_by_a_crash.items():
        file.write_bytes(data)
    await project.run(nothing)
    assert [run.status for run in runs] == ["done", "done", "crashed"]
    assert project.notices_at("warning") == []
