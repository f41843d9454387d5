import json

import pytest

from hmz_driver_fake._scripted._driver import ScriptedConversation
from hmz_testkit.conformance import CliUnderTest, DriverSuite


class FakeModelLog:
    """The fake CLI has no separate model, so this logs what goes into and out of its turns."""

    tools = ()

    def __init__(self, monkeypatch):
        self.output_tokens = 0
        self.told = []
        turn, steer = ScriptedConversation.turn, ScriptedConversation.steer

        async def logged_turn(conversation, prompt, listener):
            schema = prompt.output_schema and prompt.output_schema.model_json_schema()
            skills = [skill.name for skill in conversation._tools._setup.skills]
            self.told += [prompt.text, conversation.id, json.dumps(schema), *skills]
            self.told += [conversation._tools._setup.instructions]
            self.told += [image.base64 for image in prompt.images]
            answer = await turn(conversation, prompt, LoggingListener(listener, self))
            self.told += [conversation.id, str(conversation._mcp.tools)]
            return answer

        async def logged_steer(conversation, text, *, queued):
            self.told.append(text)
            return await steer(conversation, text, queued=queued)

        monkeypatch.setattr(ScriptedConversation, "turn", logged_turn)
        monkeypatch.setattr(ScriptedConversation, "steer", logged_steer)

    def was_told(self, text):
        return any(text in one for one in self.told)

    def forget(self):
        self.told.clear()


class LoggingListener:
    def __init__(self, listener, log):
        self.listener, self.log = listener, log

    def __getattr__(self, name):
        return getattr(self.listener, name)

    def spent(self, spend):
        self.log.output_tokens += spend.output_tokens
        self.listener.spent(spend)

    def tool_finished(self, id, output, **how):
        self.log.told.append(output)
        self.listener.tool_finished(id, output, **how)


class TestFake(DriverSuite):
    @pytest.mark.slow
    async def test_what_a_role_is_given_reaches_only_it_after_fork_and_resume_too(
        self, harness, monkeypatch
    ):
        test = super().test_what_a_role_is_given_reaches_only_it_after_fork_and_resume_too
        await test(harness, monkeypatch)

    @pytest.fixture
    def cli(self, monkeypatch):
        return CliUnderTest(
            "fake",
            ask=lambda question, options: f"[[ask: {' | '.join([question, *options])}]]",
            subagent="[[subagent: helper {}]]".format,
            remember="[[remember: {}]]".format,
            notify="[[notify: Look.]]",
            model_log=FakeModelLog(monkeypatch),
            reports_failed_tools=True,
            marks_truncation=True,
            compacts=True,
            takes_any_prompt=True,
            avoids_proxy=True,
        )
