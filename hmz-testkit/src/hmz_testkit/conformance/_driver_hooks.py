"""Driver tests: every hook that a flow can register."""

import asyncio
from typing import Any

from hmz import flows
from hmz.plugins import events
from hmz_testkit.conformance._harness import DriverHarness, spy_hook
from hmz_testkit.conformance._running_flow import skip_undeclared

_REASON = "That file checks your work."


class HookTests:
    async def test_the_hooks_of_every_cli_hear_and_shape_a_turn(
        self, harness: DriverHarness
    ) -> None:
        """The hooks that need no mixin are called, and their results take effect."""
        command = """echo "it's" '$HOME' | cat"""
        tools: list[Any] = []
        stops: list[str] = []
        ends: list[Any] = []

        async def continue_once(params: flows.StopHookParams) -> flows.StopHookResult:
            stops.append(params.said)
            return flows.StopHookResult(block=not params.again, reason="[[say: second]]")

        async with harness.running() as live:
            agent = live.agent
            agent.on_session_start(spy_hook([], flows.SessionStartHookResult(context="Ice.")))
            agent.on_user_prompt_submit(
                spy_hook([], flows.UserPromptSubmitHookResult(context="Floes."))
            )
            agent.on_pre_tool_use(spy_hook(tools))
            agent.on_stop(continue_once)
            agent.on_session_end(spy_hook(ends))
            assert await live.turn(f"[[bash: {command}]] [[say: first]]") == "second"
        assert harness.model.was_told("Ice.")
        assert harness.model.was_told("Floes.")
        assert [(one.tool, one.input["command"]) for one in tools] == [("Bash", command)]
        assert stops == ["first", "second"]
        assert len(ends) == 1

    async def test_pre_tool_use_blocks_commands_and_edits(self, harness: DriverHarness) -> None:
        harness.needs("blocks_tools")
        made = harness.project / "made"
        async with harness.running() as live:
            for number, step in enumerate(
                ("[[bash: touch made]]", harness.cli.write(str(made), "x"))
            ):
                block = flows.PreToolUseHookResult(block=True, reason=f"{_REASON} ({number})")
                live.agent.on_pre_tool_use(spy_hook([], block))
                await live.turn(step)
                assert not made.exists()
                assert harness.model.was_told(block.reason)
            live.agent.on_pre_tool_use(None)
            await live.turn("[[bash: touch made]]")
            assert made.exists()

    async def test_a_failed_or_refused_call_is_reported_as_failed(
        self, harness: DriverHarness
    ) -> None:
        """A command fails if its exit status is not zero, even one that the CLI excuses."""
        if not harness.cli.reports_failed_tools:
            skip_undeclared("reports_failed_tools")
        expected = {"echo fine": False, "exit 3": True, "grep walrus /dev/null": True}
        if harness.declares("blocks_tools"):
            expected["echo refused"] = True

        async def refuse(params: flows.PreToolUseHookParams) -> flows.PreToolUseHookResult:
            block = params.input.get("command") == "echo refused"
            return flows.PreToolUseHookResult(block=block, reason=_REASON)

        async with harness.running() as live:
            live.agent.on_pre_tool_use(refuse)
            await live.turn(" ".join(f"[[bash: {command}]]" for command in expected))
        failed = {one.id: one.failed for one in harness.seen(events.ToolFinished)}
        calls = harness.seen(events.ToolCalled)
        assert {one.input["command"]: failed.get(one.id) for one in calls} == expected

    async def test_a_refused_permission_stops_the_command_and_says_why(
        self, harness: DriverHarness
    ) -> None:
        harness.needs(flows.PermissionRequestHookAgentMixin)
        check = harness.project / "check.py"
        check.touch()
        asked: list[Any] = []
        refusal = flows.PermissionRequestHookResult(allow=False, reason=_REASON)
        async with harness.running() as live:
            live.agent.on_permission_request(spy_hook(asked, refusal))
            await live.turn("[[bash: rm check.py]]")
            assert check.exists()
            assert [(one.tool, one.input["command"]) for one in asked] == [("Bash", "rm check.py")]
            assert harness.model.was_told(_REASON)
            if harness.cli.reports_failed_tools:
                assert [one.failed for one in harness.seen(events.ToolFinished)] == [True]
            live.agent.on_permission_request(spy_hook([], flows.PermissionRequestHookResult()))
            await live.turn("[[bash: rm check.py]]")
            assert not check.exists()

    async def test_a_question_is_answered_in_free_text_or_not_at_all(
        self, harness: DriverHarness
    ) -> None:
        """The flow may answer the agent's question with any text, or have no hook for it."""
        harness.needs(flows.AskUserHookAgentMixin)
        prompt = f"{harness.cli.ask('Which sea?', ['Kara', 'Laptev'])} [[say: asked]]"
        asked: list[Any] = []
        async with harness.running() as live:
            live.agent.on_ask_user(spy_hook(asked, flows.AskUserHookResult(answer="Chukchi")))
            assert await live.turn(prompt) == "asked"
            assert [(one.question, one.options) for one in asked] == [
                ("Which sea?", ("Kara", "Laptev"))
            ]
            assert harness.model.was_told("Chukchi")
            live.agent.on_ask_user(None)
            assert await live.turn(prompt) == "asked"

    async def test_a_subagent_is_heard_and_billed(self, harness: DriverHarness) -> None:
        """The subagent hooks are called once each, and the subagent's tokens are billed."""
        mixins = {
            "on_subagent_start": flows.SubagentStartHookAgentMixin,
            "on_subagent_stop": flows.SubagentStopHookAgentMixin,
        }
        calls: dict[str, list[Any]] = {
            hook: [] for hook, mixin in mixins.items() if harness.declares(mixin)
        }
        if not calls:
            skip_undeclared("the subagent mixins")
        last = "[[say: delegated]]"
        # A CLI may ask the parent once more, if a subagent in the background ends during its reply.
        harness.sealed.model.default_script = lambda request: last if request.mentions(last) else ""
        async with harness.running() as live:
            for hook, params in calls.items():
                getattr(live.agent, hook)(spy_hook(params))
            prompt = f"{harness.cli.subagent('Count the seals.')} {last}"
            assert await live.turn(prompt) == "delegated"
        assert {hook: len(params) for hook, params in calls.items()} == dict.fromkeys(calls, 1)
        assert len({params[0].subagent for params in calls.values()}) == 1
        assert all(one.said == "ok" for one in calls.get("on_subagent_stop", ()))

    async def test_a_notification_is_heard(self, harness: DriverHarness) -> None:
        """A notification from the CLI reaches `on_notification`."""
        if not harness.cli.notify:
            skip_undeclared("a step that triggers a notification")
        message: asyncio.Future[str] = asyncio.get_running_loop().create_future()

        async def on_notification(params: flows.NotificationHookParams) -> None:
            message.set_result(params.message)

        async def wait_for_notification(params: object) -> None:
            await asyncio.wait([message], timeout=60)

        async with harness.running() as live:
            live.agent.on_notification(on_notification)
            if harness.declares(flows.PermissionRequestHookAgentMixin):
                live.agent.on_permission_request(wait_for_notification)
            await live.turn(harness.cli.notify)
        assert message.done()
        assert message.result()
