import io
import os
import sys

import pytest

from hmz.cli._output import Output
from hmz.cli._person import TerminalPerson
from hmz.plugins import Question


@pytest.mark.parametrize(("typed", "answer"), [("2", "2"), ("3", "8"), ("none", "none")])
async def test_an_options_text_wins_over_another_options_number(monkeypatch, typed, answer):
    reader, writer = os.pipe()
    os.write(writer, f"{typed}\n".encode())
    os.close(writer)
    monkeypatch.setattr(TerminalPerson, "away", False)
    person = TerminalPerson(Output(io.StringIO()), lambda is_paused: None, lambda: False)
    with open(reader) as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        question = Question(role="human", prompt="How many jobs?", options=("2", "4", "8"))
        assert await person.ask(question) == answer
