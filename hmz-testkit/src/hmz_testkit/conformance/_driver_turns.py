"""Driver tests: a turn's answer, permissions and budget."""

import asyncio
import re

import pytest
from pydantic import BaseModel, Field, field_validator

from hmz.flows import (
    Budget,
    GoalCommandAgentMixin,
    LoopCommandAgentMixin,
    OutputSchemaError,
    OutputTokensExceeded,
    Permission,
    PermissionKind,
    SteeringAgentMixin,
)
from hmz.plugins import events
from hmz_testkit.conformance._harness import READ_ONLY, SKILL, DriverHarness
from hmz_testkit.conformance._processes import Sleeper, eventually

_WEB_TOOL = re.compile(r"web.?(search|fetch)|search.?web|fetch.?url", re.IGNORECASE)


class Pod(BaseModel):
    whales: int = Field(default=2, description="Narwhals, counted in pairs")

    @field_validator("whales")
    @classmethod
    def _in_pairs(cls, whales: int) -> int:
        """Check a rule that JSON Schema cannot express, so that only hmz can request a repair."""
        if whales % 2:
            raise ValueError("one has no partner")
        return whales


class Herd(BaseModel):
    walruses: int


class TurnTests:
    async def test_a_turn_does_its_work_and_gives_only_the_final_answer(
        self, harness: DriverHarness
    ) -> None:
        made, outside = harness.project / "made.txt", harness.sealed.home / "outside"
        command = f"echo out$((6 * 7)); touch {outside}; true"
        async with harness.running() as live:
            steps = f"[[bash: {command}]] {harness.cli.write(str(made), 'tusk')}"
            answer = await live.turn(f"Echo nothing. {steps} [[say: Done: é “so”.]]")
            assert answer == "Done: é “so”."
            assert harness.model.was_told("out42")
        assert made.read_text().strip() == "tusk"
        assert not outside.exists(), "the CLI was started outside its fence"
        assert [one.text for one in harness.seen(events.Said)] == [answer]
        shell = harness.seen(events.ToolCalled)[0]
        assert (shell.tool, shell.input["command"]) == ("Bash", command)
        outputs = {one.id: one.output for one in harness.seen(events.ToolFinished)}
        assert "out42" in outputs[shell.id]

    async def test_a_narrow_role_reads_but_has_no_writing_and_no_web(
        self, harness: DriverHarness
    ) -> None:
        """A read-only, offline role can read files, but cannot write and has no web tools."""
        (harness.project / "notes").write_text("ivory")
        edit = harness.cli.write(str(harness.project / "edited"), "tusk")
        narrow = Permission(local=READ_ONLY.local, online=PermissionKind.NONE)
        async with harness.running() as live:
            session = await live.agent.derive(permission=narrow).spawn()
            prompt = f"[[bash: cat notes; touch touched; rm notes]] {edit} [[say: read]]"
            assert await live.turn(prompt, session) == "read"
        assert harness.model.was_told("ivory")
        assert {path.name for path in harness.project.iterdir()} == {".git", "notes"}
        assert not [name for name in harness.model.tools if _WEB_TOOL.search(name)]

    async def test_skills_reach_only_their_role_and_leave_no_trace(
        self, harness: DriverHarness
    ) -> None:
        """Only the role that has a skill sees it, and no copy is left in the project or HOME."""
        harness.needs("skills")
        async with harness.running(skilled=True) as live:
            session = await live.skilled.spawn()
            await live.turn("Hello.", session)
            assert harness.model.was_told(SKILL)
            await live.turn("Hello.")
            assert not harness.model.was_told(SKILL)
            assert [path.name for path in harness.project.iterdir()] == [".git"]
        assert not list(harness.sealed.home.rglob(SKILL))

    async def test_an_answer_fits_its_schema_or_is_repaired_or_refused(
        self, harness: DriverHarness
    ) -> None:
        answer = harness.cli.answer
        async with harness.running() as live:
            assert await live.turn(answer('{"whales": 4}'), output_schema=Pod) == Pod(whales=4)
            assert harness.model.was_told("counted in pairs"), "the model was not shown the schema"
            harness.sealed.model.default_script = answer('{"whales": 2}')
            assert await live.turn(answer('{"whales": 3}'), output_schema=Pod) == Pod(whales=2)
            assert harness.model.was_told("one has no partner")
            harness.sealed.model.default_script = ""
            with pytest.raises(OutputSchemaError):
                await live.turn("[[say: many]]", output_schema=Herd)
            assert await live.turn("[[say: plain]]") == "plain"

    async def test_a_hard_budget_is_overshot_by_one_reply_a_turn_at_most(
        self, harness: DriverHarness
    ) -> None:
        """Each running turn exceeds a hard token limit by at most one model reply."""
        harness.needs("reports")
        turns, reply, limit = 2, 100, 250
        prompt = f"[[tokens: {reply}]] [[bash: sleep 1]] " * 8
        budget = Budget(output_tokens=limit, graceful=False)
        with pytest.raises(OutputTokensExceeded):  # noqa: PT012
            async with harness.running(budget) as live:
                sessions = [await live.agent.spawn() for _ in range(turns)]
                await asyncio.gather(*(live.turn(prompt, one) for one in sessions))
        assert limit <= live.run.usage.output_tokens <= harness.model.output_tokens
        assert harness.model.output_tokens < limit + turns * reply

    async def test_steering_joins_a_turn_or_interrupts_it(self, harness: DriverHarness) -> None:
        """A queued steer is added to the running turn; an unqueued one interrupts it."""
        harness.needs(SteeringAgentMixin)
        wait, sleeper = "touch waiting; until test -e go; do sleep 0.1; done; touch went", Sleeper()
        async with harness.running() as live:
            turn = asyncio.create_task(live.turn(f"[[bash: {wait}]] [[bash: sleep 1]]"))
            await eventually((harness.project / "waiting").exists, "the command to start")
            await live.agent.steer("Mind the orca.", session=live.session)
            (harness.project / "go").touch()
            await turn
            assert harness.model.was_told("Mind the orca.")
            assert (harness.project / "went").exists(), "a queued steer cut the command short"
            assert len(harness.seen(events.Said)) == 1, (
                "the steer came only after the agent's answer"
            )

            turn = asyncio.create_task(live.turn(f"[[bash: {sleeper.command}]] [[say: slept]]"))
            await sleeper.started()
            await live.agent.steer("[[say: woken]]", session=live.session, queued=False)
            assert await turn == "woken"
            await sleeper.died()

    async def test_a_goal_goes_on_until_it_is_met_or_its_budget_is_spent(
        self, harness: DriverHarness
    ) -> None:
        harness.needs(GoalCommandAgentMixin)
        model = harness.sealed.model
        # Some CLIs pass the goal to the model as a tool result, which skips one script step.
        met = f"{'[[bash: touch met]] ' * 2}{harness.cli.finish_goal} [[say: reached]]"
        async with harness.running(exact=False) as live:
            model.default_script = met
            assert await live.turn(f"/goal Reach it. {met} Go.") == "reached"
            assert (harness.project / "met").exists()
            if harness.declares("reports"):
                model.default_script = unmet = "[[say: UNMET]]"
                with pytest.raises(OutputTokensExceeded):
                    await live.turn(f"/goal Fly. {unmet} Go.", budget=Budget(output_tokens=35))
                assert await live.turn("[[say: UNMET, and over]]") == "UNMET, and over"

    async def test_a_loop_lasts_until_its_budget_is_spent(self, harness: DriverHarness) -> None:
        harness.needs(LoopCommandAgentMixin, "reports")
        prompt = f"/loop 1m {harness.cli.start_loop} [[tokens: 50]] [[say: UNMET]]"
        async with harness.running() as live:
            with pytest.raises(OutputTokensExceeded):
                await live.turn(prompt, budget=Budget(output_tokens=50))
            assert await live.turn("[[say: over]]") == "over"
