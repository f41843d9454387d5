"""Takes one task from its first turn to its merge, one saved step at a time."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, Field

from hmz.flows import (
    EnvCommandTimeout,
    EnvError,
    FlowContext,
    InputError,
    MergeConflict,
    WorktreeError,
)

from .progress import Board, Status, Step, diffstat, one_line
from .roles import Agents, Params, Workspace
from .task_list import Task

DIFF_CHARACTERS = 40_000
TAIL_CHARACTERS = 4000
COLOUR = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
# A word for failure, but not in a file's name or in a count of zero.
FAILURE = re.compile(
    r"(?<![/_])(?<!\b0 )(errors?|exception|fail(ed|ing|ures?)?)\b(?!\.\w|:? +0\b)", re.IGNORECASE
)
# The rule that pytest draws on each side of its summary.
RULE = re.compile(r"^[=!]{3,} | [=!]{3,}$")
CODE = """\
{task}

Do this task in the current folder, and stay on its branch. The work is done once the task is, and
`{check}` passes. Your changes will be committed for you. The user may be away for hours, so ask a
question only if you cannot go on without the answer."""
AGAIN = "\n\nThe folder holds earlier work on the task, which was not accepted: {}"
RESOLVE = "\n\nResolve each conflict so that both sides' work is kept, and `git add` the file."
REVIEW = """\
Another agent was given the task below. Judge whether its change does all of it, and does it well.
The changed files are in this folder, which you can read but not change. A long diff is cut short.

<task>
{task}
</task>

<diff>
{diff}
</diff>"""


class Verdict(BaseModel):
    done: bool = Field(description="Whether the whole task is done, and done well")
    notes: str = Field(description="What is still wrong or missing, written for the other agent")


@dataclass(frozen=True)
class Shared:
    """What the tasks of a backlog have in common."""

    params: Params
    board: Board
    into: str
    start: str
    """The commit that `into` was at when the run began."""
    queue: asyncio.Lock


@asynccontextmanager
async def temporary_worktree(workspace: Workspace, **options: Any) -> AsyncIterator[Workspace]:
    tree = await workspace.derive_worktree(temporary=True, **options)
    try:
        yield tree
    finally:
        # hmz tries again when the run ends, and reports a failure then.
        with suppress(EnvError):
            await workspace.remove_worktree(tree)


async def failure_of(command: Sequence[str] | str, where: Workspace, timeout: float) -> str:
    """Run a command. Return "" if it passes, or else a line on how it failed and its output."""
    try:
        status, *streams = await where.exec(command, timeout=timeout)
    except EnvCommandTimeout:
        return f"timed out after {timeout:g}s"
    tails = [COLOUR.sub("", text).strip()[-TAIL_CHARACTERS:] for text in streams]
    output = "\n".join(filter(None, tails))
    # The very last line is often a version, a timing or a warning.
    lines = output.splitlines() or [""]
    line = next(filter(FAILURE.search, reversed(lines)), lines[-1])
    summary = f"failed with status {status}: {RULE.sub('', line.strip())}".removesuffix(": ")
    return f"{summary}\n\n{output}" if status else ""


class Job:
    """One task. Each step is the method of that name, which ends by saving the next."""

    tree: Workspace

    def __init__(
        self, task: Task, shared: Shared, agents: Agents, workspace: Workspace, ctx: FlowContext
    ) -> None:
        self.task, self.shared, self.params = task, shared, shared.params
        self.agents, self.workspace, self.ctx = agents, workspace, ctx
        self.text = f"{task.title}\n\n{task.body}".strip()
        self.into = f"refs/heads/{shared.into}"
        self.progress = shared.board.tasks[task.id]
        self.cost_before = self.progress.cost

    async def run(self) -> None:
        # A branch that will be a pull request should hold no unrelated task's work.
        start = self.shared.start if self.params.publish and not self.task.after else self.into
        try:
            self.tree = await self.workspace.derive_worktree(branch=self.progress.branch, ref=start)
            while self.progress.step != "done":
                if self.progress.status == "skipped":
                    self.save(reason=f"not finished: in round {self.progress.round}")
                await getattr(self, self.progress.step)()
        finally:
            self.save()

    async def code(self) -> None:
        coder, feedback = self.agents["coder"], self.progress.feedback
        prompt = CODE.format(task=self.text, check=self.params.check)
        prompt += feedback and AGAIN.format(feedback)
        answer = await coder.run(prompt, session=await coder.spawn(), env=self.tree)
        self.save(step="commit", answer=one_line(answer))

    async def commit(self) -> None:
        try:
            await self.tree.commit(self.task.title)
        except MergeConflict as conflict:
            self.retry("conflict", str(conflict))
            return
        commit = await self.tree.head()
        if await self._measure(commit):
            self.save(step="check", commit=commit)
        else:
            self.end("failed", f"the coder changed nothing, and said: {self.progress.answer}")

    async def check(self) -> None:
        try:
            failure = await failure_of(self.params.check, self.tree, self.params.timeout)
        finally:
            # What the check wrote is not the task's work.
            await self.tree.shelve()
        if failure:
            merged = f"merged with {self.shared.into}, " if self.progress.has_caught_up else ""
            self.retry("failed", f"{merged}the check {failure}")
        else:
            self.save(step="review")

    async def review(self) -> None:
        if reviewer := self.agents.get("reviewer"):
            diff = await self.tree.diff(self.into, self.progress.commit)
            prompt = REVIEW.format(task=self.text, diff=diff[:DIFF_CHARACTERS])
            verdict = await reviewer.run(
                prompt, session=await reviewer.spawn(), env=self.tree, output_schema=Verdict
            )
            if not verdict.done:
                notes = verdict.notes.strip()
                self.retry("rejected", f"the reviewer says: {one_line(notes)}\n\n{notes}")
                return
        self.save(step="merge")

    async def merge(self) -> None:
        """Check the merged result in a new worktree, and only then move `into` to it."""
        merging = temporary_worktree(self.workspace, ref=self.into, merge=self.progress.commit)
        try:
            async with self.shared.queue, merging as tree:
                merged = await tree.head()
                if failure := await failure_of(self.params.check, tree, self.params.timeout):
                    why = f"merged with {self.shared.into}, the check {failure}"
                    self.retry("failed", why, "catch_up")
                else:
                    await self._advance(merged)
                    self.save(step="publish", status="merged", reason="")
        except MergeConflict as conflict:
            why = f"it conflicts with {self.shared.into} in {', '.join(conflict.files)}"
            self.retry("conflict", why, "catch_up")
        except WorktreeError as error:
            self.retry("failed", f"merged with {self.shared.into}, {error}", "catch_up")

    async def catch_up(self) -> None:
        """Give the coder the merged files, conflicts and all."""
        # Undo any merge that a crash cut short.
        await self.tree.shelve()
        feedback = f"{self.progress.feedback}\n\n{self.shared.into} is now merged into the folder."
        try:
            await self.tree.merge(self.into, keep_conflicts=True)
        except MergeConflict as conflict:
            feedback += f" There are conflicts in {', '.join(conflict.files)}.{RESOLVE}"
        self.save(step="code", feedback=feedback, has_caught_up=True)

    async def publish(self) -> None:
        with suppress(WorktreeError):
            await self.workspace.remove_worktree(self.tree)
        failure = ""
        if self.params.publish:
            # Saved first: opening a pull request twice is worse than having to check on one.
            self.save(step="done", reason="publish was cut short: see whether it finished")
            argv = ["env", f"HMZ_BRANCH={self.progress.branch}", f"HMZ_TITLE={self.task.title}"]
            argv += [f"HMZ_TASK_ID={self.task.id}", "bash", "-c", self.params.publish]
            failure = await failure_of(argv, self.workspace, self.params.timeout)
        self.end("merged", failure and f"publish {failure}")

    async def abandon(self, error: Exception) -> None:
        """End in an error, with what the coder had done on the branch."""
        logging.getLogger(__name__).debug("task %d failed", self.task.id, exc_info=error)
        if self.progress.step == "code" and hasattr(self, "tree"):
            with suppress(EnvError):
                await self.tree.commit(f"Unfinished: {self.task.title}")
                await self._measure("HEAD")
        self.end("error", one_line(str(error) or repr(error)))

    async def _measure(self, commit: str) -> bool:
        """Save the size of the task's own change, and return True if there is one."""
        base = await self.workspace.commit_of(self.into)
        diff = await self.tree.diff(base or self.into, commit)
        self.save(base=base or "", diffstat=diff and diffstat(diff))
        return bool(diff)

    async def _advance(self, merged: str) -> None:
        try:
            await self.workspace.advance(self.shared.into, merged)
        except EnvError as error:
            # The user may have checked it out. No task can merge now, so end the run resumably.
            raise InputError(f"cannot merge task {self.task.id}: {error}") from error

    def retry(self, status: Status, why: str, step: Step = "code") -> None:
        """Start another round, or end as `status`. The first line of `why` is the reason."""
        if self.progress.round >= self.params.rounds:
            self.end(status, why)
            return
        print(f"round {self.progress.round}: {one_line(why.splitlines()[0])}")
        self.save(step=step, round=self.progress.round + 1, feedback=why)

    def end(self, status: Status, why: str) -> None:
        reason = one_line(why.partition("\n")[0])
        self.save(step="done", status=status, reason=reason, feedback="")
        print(f"{status}: {reason}" if reason else status)

    def save(self, **changes: Any) -> None:
        cost = round(self.cost_before + self.ctx.usage.cost, 12)
        self.shared.board.update(self.task.id, cost=cost, **changes)
