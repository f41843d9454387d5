import json

import pytest

from hmz_driver_fake._scripted._driver import ScriptedConversation
from hmz_testkit.conformance import CliUnderTest, DriverSuite


class Eavesdropper:
    """The fake CLI is its own model, so the witness stands at the door of its conversations."""

    tools = ()

    def __init__(self, monkeypatch):
        self.output_tokens = 0
        self.told = []
        turn, steer = ScriptedConversation.turn, ScriptedConversation.steer

        async def overheard_turn(conversation, prompt, listener):
            schema = prompt.output_schema and prompt.output_schema.model_json_schema()
            skills = [skill.name for skill in conversation._toolbox._setup.skills]
            self.told += [prompt.text, conversation.id, json.dumps(schema), *skills]
            answer = await turn(conversation, prompt, Relay(listener, self))
            self.told.append(conversation.id)
            return answer

        async def overheard_steer(conversation, text, *, queued):
            self.told.append(text)
            return await steer(conversation, text, queued=queued)

        monkeypatch.setattr(ScriptedConversation, "turn", overheard_turn)
        monkeypatch.setattr(ScriptedConversation, "steer", overheard_steer)

    def was_told(self, text):
        return any(text in one for one in self.told)

    def forget(self):
        self.told.clear()


class Relay:
    def __init__(self, listener, witness):
        self.listener, self.witness = listener, witness

    def __getattr__(self, name):
        return getattr(self.listener, name)

    def spent(self, spend):
        self.witness.output_tokens += spend.output_tokens
        self.listener.spent(spend)

    def tool_finished(self, id, output, **how):
        self.witness.told.append(output)
        self.listener.tool_finished(id, output, **how)


class TestFake(DriverSuite):
    @pytest.fixture
    def cli(self, monkeypatch):
        return CliUnderTest(
            "fake",
            ask=lambda question, options: f"[[ask: {' | '.join([question, *options])}]]",
            subagent="[[subagent: helper {}]]".format,
            remember="[[remember: {}]]".format,
            notify="[[notify: Look.]]",
            witness=Eavesdropper(monkeypatch),
        )
