"""What one turn gives, may touch, and may spend."""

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
from hmz_testkit.conformance._processes import Sleeper, eventually
from hmz_testkit.conformance._trial import READ_ONLY, SKILL, Trial

_WEB_TOOL = re.compile(r"web.?(search|fetch)|search.?web|fetch.?url", re.IGNORECASE)


class Pod(BaseModel):
    whales: int = Field(default=2, description="Narwhals, counted in pairs")

    @field_validator("whales")
    @classmethod
    def _in_pairs(cls, whales: int) -> int:
        """A rule that no JSON Schema shows, so only hmz can ask for the repair."""
        if whales % 2:
            raise ValueError("one has no partner")
        return whales


class Herd(BaseModel):
    walruses: int


class Turns:
    async def test_a_turn_does_its_work_and_gives_only_the_final_answer(self, trial: Trial) -> None:
        made, outside = trial.project / "made.txt", trial.sealed.home / "outside"
        command = f"echo out$((6 * 7)); touch {outside}; true"
        async with trial.running() as stage:
            steps = f"[[bash: {command}]] {trial.cli.write(str(made), 'tusk')}"
            answer = await stage.turn(f"Echo nothing. {steps} [[say: Done: é “so”.]]")
            assert answer == "Done: é “so”."
            assert trial.model.was_told("out42")
        assert made.read_text().strip() == "tusk"
        assert not outside.exists(), "the CLI was started outside its fence"
        assert [one.text for one in trial.seen(events.Said)] == [answer]
        shell = trial.seen(events.ToolCalled)[0]
        assert (shell.tool, shell.input["command"]) == ("Bash", command)
        outputs = {one.id: one.output for one in trial.seen(events.ToolFinished)}
        assert "out42" in outputs[shell.id]

    async def test_a_narrow_role_reads_but_has_no_writing_and_no_web(self, trial: Trial) -> None:
        (trial.project / "notes").write_text("ivory")
        edit = trial.cli.write(str(trial.project / "edited"), "tusk")
        narrow = Permission(local=READ_ONLY.local, online=PermissionKind.NONE)
        async with trial.running() as stage:
            session = await stage.agent.derive(permission=narrow).spawn()
            prompt = f"[[bash: cat notes; touch touched; rm notes]] {edit} [[say: read]]"
            assert await stage.turn(prompt, session) == "read"
        assert trial.model.was_told("ivory")
        assert {path.name for path in trial.project.iterdir()} == {".git", "notes"}
        assert not [name for name in trial.model.tools if _WEB_TOOL.search(name)]

    async def test_skills_reach_only_their_role_and_leave_no_trace(self, trial: Trial) -> None:
        trial.needs("skills")
        async with trial.running(skilled=True) as stage:
            session = await stage.skilled.spawn()
            await stage.turn("Hello.", session)
            assert trial.model.was_told(SKILL)
            await stage.turn("Hello.")
            assert not trial.model.was_told(SKILL)
            assert [path.name for path in trial.project.iterdir()] == [".git"]
        assert not list(trial.sealed.home.rglob(SKILL))

    async def test_an_answer_fits_its_schema_or_is_repaired_or_refused(self, trial: Trial) -> None:
        answer = trial.cli.answer
        async with trial.running() as stage:
            assert await stage.turn(answer('{"whales": 4}'), output_schema=Pod) == Pod(whales=4)
            assert trial.model.was_told("counted in pairs"), "the model was not shown the schema"
            trial.sealed.model.default_script = answer('{"whales": 2}')
            assert await stage.turn(answer('{"whales": 3}'), output_schema=Pod) == Pod(whales=2)
            assert trial.model.was_told("one has no partner")
            trial.sealed.model.default_script = ""
            with pytest.raises(OutputSchemaError):
                await stage.turn("[[say: many]]", output_schema=Herd)
            assert await stage.turn("[[say: plain]]") == "plain"

    async def test_a_hard_budget_is_overshot_by_one_reply_a_turn_at_most(
        self, trial: Trial
    ) -> None:
        trial.needs("reports")
        turns, reply, limit = 2, 100, 250
        prompt = f"[[tokens: {reply}]] [[bash: sleep 1]] " * 8
        budget = Budget(output_tokens=limit, graceful=False)
        with pytest.raises(OutputTokensExceeded):  # noqa: PT012
            async with trial.running(budget) as stage:
                sessions = [await stage.agent.spawn() for _ in range(turns)]
                await asyncio.gather(*(stage.turn(prompt, one) for one in sessions))
        assert limit <= stage.run.usage.output_tokens <= trial.model.output_tokens
        assert trial.model.output_tokens < limit + turns * reply

    async def test_steering_joins_a_turn_or_interrupts_it(self, trial: Trial) -> None:
        trial.needs(SteeringAgentMixin)
        wait, sleeper = "touch waiting; until test -e go; do sleep 0.1; done; touch went", Sleeper()
        async with trial.running() as stage:
            turn = asyncio.create_task(stage.turn(f"[[bash: {wait}]] [[bash: sleep 1]]"))
            await eventually((trial.project / "waiting").exists, "the command to start")
            await stage.agent.steer("Mind the orca.", session=stage.session)
            (trial.project / "go").touch()
            await turn
            assert trial.model.was_told("Mind the orca.")
            assert (trial.project / "went").exists(), "a queued steer cut the command short"
            assert len(trial.seen(events.Said)) == 1, "the steer came only after the agent's answer"

            turn = asyncio.create_task(stage.turn(f"[[bash: {sleeper.command}]] [[say: slept]]"))
            await sleeper.started()
            await stage.agent.steer("[[say: woken]]", session=stage.session, queued=False)
            assert await turn == "woken"
            await sleeper.died()

    async def test_a_goal_goes_on_until_it_is_met_or_its_budget_is_spent(
        self, trial: Trial
    ) -> None:
        trial.needs(GoalCommandAgentMixin)
        model = trial.sealed.model
        # Some CLIs show the model a goal as a tool's result, which uses up one step.
        met = f"{'[[bash: touch met]] ' * 2}{trial.cli.finish_goal} [[say: reached]]"
        async with trial.running(exact=False) as stage:
            model.default_script = met
            assert await stage.turn(f"/goal Reach it. {met} Go.") == "reached"
            assert (trial.project / "met").exists()
            if trial.declares("reports"):
                model.default_script = unmet = "[[say: UNMET]]"
                with pytest.raises(OutputTokensExceeded):
                    await stage.turn(f"/goal Fly. {unmet} Go.", budget=Budget(output_tokens=35))
                assert await stage.turn("[[say: UNMET, and over]]") == "UNMET, and over"

    async def test_a_loop_lasts_until_its_budget_is_spent(self, trial: Trial) -> None:
        trial.needs(LoopCommandAgentMixin, "reports")
        prompt = f"/loop 1m {trial.cli.start_loop} [[tokens: 50]] [[say: UNMET]]"
        async with trial.running() as stage:
            with pytest.raises(OutputTokensExceeded):
                await stage.turn(prompt, budget=Budget(output_tokens=50))
            assert await stage.turn("[[say: over]]") == "over"
