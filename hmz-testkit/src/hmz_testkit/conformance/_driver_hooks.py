"""Every moment that a flow can hang a function on."""

import asyncio
from typing import Any

from hmz import flows
from hmz_testkit.conformance._lending import pass_over
from hmz_testkit.conformance._trial import Trial, recording

_REASON = "That file is the judge of your work."


class Hooks:
    async def test_the_hooks_of_every_cli_hear_and_shape_a_turn(self, trial: Trial) -> None:
        command = """echo "it's" '$HOME' | cat"""
        tools: list[Any] = []
        stops: list[str] = []
        ends: list[Any] = []

        async def once_more(params: flows.StopHookParams) -> flows.StopHookResult:
            stops.append(params.said)
            return flows.StopHookResult(block=not params.again, reason="[[say: second]]")

        async with trial.running() as stage:
            agent = stage.agent
            agent.on_session_start(recording([], flows.SessionStartHookResult(context="Ice.")))
            agent.on_user_prompt_submit(
                recording([], flows.UserPromptSubmitHookResult(context="Floes."))
            )
            agent.on_pre_tool_use(recording(tools))
            agent.on_stop(once_more)
            agent.on_session_end(recording(ends))
            assert await stage.turn(f"[[bash: {command}]] [[say: first]]") == "second"
        assert trial.model.was_told("Ice.")
        assert trial.model.was_told("Floes.")
        assert [(one.tool, one.input["command"]) for one in tools] == [("Bash", command)]
        assert stops == ["first", "second"]
        assert len(ends) == 1

    async def test_pre_tool_use_blocks_commands_and_edits(self, trial: Trial) -> None:
        trial.needs("blocks_tools")
        made = trial.project / "made"
        async with trial.running() as stage:
            for number, step in enumerate(
                ("[[bash: touch made]]", trial.cli.write(str(made), "x"))
            ):
                block = flows.PreToolUseHookResult(block=True, reason=f"{_REASON} ({number})")
                stage.agent.on_pre_tool_use(recording([], block))
                await stage.turn(step)
                assert not made.exists()
                assert trial.model.was_told(block.reason)
            stage.agent.on_pre_tool_use(None)
            await stage.turn("[[bash: touch made]]")
            assert made.exists()

    async def test_a_refused_permission_stops_the_command_and_says_why(self, trial: Trial) -> None:
        trial.needs(flows.PermissionRequestHookAgentMixin)
        check = trial.project / "check.py"
        check.touch()
        asked: list[Any] = []
        refusal = flows.PermissionRequestHookResult(allow=False, reason=_REASON)
        async with trial.running() as stage:
            stage.agent.on_permission_request(recording(asked, refusal))
            await stage.turn("[[bash: rm check.py]]")
            assert check.exists()
            assert [(one.tool, one.input["command"]) for one in asked] == [("Bash", "rm check.py")]
            assert trial.model.was_told(_REASON)
            stage.agent.on_permission_request(recording([], flows.PermissionRequestHookResult()))
            await stage.turn("[[bash: rm check.py]]")
            assert not check.exists()

    async def test_a_question_is_answered_in_free_text_or_not_at_all(self, trial: Trial) -> None:
        trial.needs(flows.AskUserHookAgentMixin)
        prompt = f"{trial.cli.ask('Which sea?', ['Kara', 'Laptev'])} [[say: asked]]"
        asked: list[Any] = []
        async with trial.running() as stage:
            stage.agent.on_ask_user(recording(asked, flows.AskUserHookResult(answer="Chukchi")))
            assert await stage.turn(prompt) == "asked"
            assert [(one.question, one.options) for one in asked] == [
                ("Which sea?", ("Kara", "Laptev"))
            ]
            assert trial.model.was_told("Chukchi")
            stage.agent.on_ask_user(None)
            assert await stage.turn(prompt) == "asked"

    async def test_a_subagent_is_heard_and_billed(self, trial: Trial) -> None:
        mixins = {
            "on_subagent_start": flows.SubagentStartHookAgentMixin,
            "on_subagent_stop": flows.SubagentStopHookAgentMixin,
        }
        heard: dict[str, list[Any]] = {on: [] for on in mixins if trial.declares(mixins[on])}
        if not heard:
            pass_over("the subagent mixins")
        last = "[[say: delegated]]"
        # A CLI may ask the parent once more, if a subagent in the background ends during its reply.
        trial.sealed.model.default_script = lambda request: last if request.mentions(last) else ""
        async with trial.running() as stage:
            for on, told in heard.items():
                getattr(stage.agent, on)(recording(told))
            prompt = f"{trial.cli.subagent('Count the seals.')} {last}"
            assert await stage.turn(prompt) == "delegated"
        assert {on: len(told) for on, told in heard.items()} == dict.fromkeys(heard, 1)
        assert len({told[0].subagent for told in heard.values()}) == 1
        assert all(one.said == "ok" for one in heard.get("on_subagent_stop", ()))

    async def test_a_notification_is_heard(self, trial: Trial) -> None:
        if not trial.cli.notify:
            pass_over("a way to bring a notification about")
        message: asyncio.Future[str] = asyncio.get_running_loop().create_future()

        async def hear(params: flows.NotificationHookParams) -> None:
            message.set_result(params.message)

        async def keep_waiting(params: object) -> None:
            await asyncio.wait([message], timeout=60)

        async with trial.running() as stage:
            stage.agent.on_notification(hear)
            if trial.declares(flows.PermissionRequestHookAgentMixin):
                stage.agent.on_permission_request(keep_waiting)
            await stage.turn(trial.cli.notify)
        assert message.done()
        assert message.result()
