import io
import sys

import pytest

from hmz.cli._output import Output
from hmz.sdk.display import format_table

HOSTILE = "[bold]:smile: 42 \x1b[2J'quoted' [/nope]"
AS_TEXT = "[bold]:smile: 42 'quoted' [/nope]"


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "30")
    monkeypatch.delenv("NO_COLOR", raising=False)
    return Terminal()


def test_a_terminal_gets_only_the_style_asked_for_and_no_wrapping(terminal):
    Output(terminal).line(HOSTILE)
    Output(terminal).line(HOSTILE, "red")
    assert terminal.getvalue() == f"{AS_TEXT}\n\x1b[31m{AS_TEXT}\x1b[0m\n"


@pytest.mark.parametrize(("name", "value"), [("NO_COLOR", "1"), ("TERM", "dumb")])
def test_styles_can_be_turned_off(terminal, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    Output(terminal).line("text", "bold")
    Output(terminal).table(["A", "B"], [["a", "b"]])
    assert terminal.getvalue() == "text\nA  B\na  b\n"


def test_a_pipe_gets_whole_plain_lines(terminal, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    output = Output(pipe := io.StringIO())
    output.line(HOSTILE, "red")
    output.table(["A", "B"], [["one", HOSTILE], ["", ""]])
    assert pipe.getvalue() == f"{AS_TEXT}\nA    B\none  {AS_TEXT}\n\n"


def test_wide_characters_align():
    rows = [("日本語", "a"), ("e\u0301", "b"), ("x\ny", "c")]
    assert format_table(rows) == ["日本語  a", "e\u0301       b", "x y     c"]


@pytest.mark.parametrize(
    ("first", "line"),
    [
        ("日本語", "日本語  [bold]:smile: 42 'quo…"),
        ("x" * 40, "x" * 40 + "  [bold]:sm…"),
    ],
)
def test_a_terminal_cuts_only_the_last_column(terminal, monkeypatch, first, line):
    monkeypatch.setenv("NO_COLOR", "1")
    Output(terminal).table(["A", "B"], [[first, HOSTILE]])
    assert terminal.getvalue().splitlines()[1:] == [line]


def test_a_very_long_table_is_printed_whole_on_a_terminal(terminal):
    Output(terminal).table(["A", "B"], [["a", HOSTILE]] * 501)
    assert terminal.getvalue() == "A  B\n" + f"a  {AS_TEXT}\n" * 501


@pytest.mark.parametrize(
    ("arguments", "command"),
    [
        (["exec", "-f", "goal", "-a", "fake", "go"], "hmz.cli._exec"),
        (["runs", "list", "--json"], "hmz.cli._runs"),
    ],
)
def test_a_piped_command_imports_neither_rich_nor_another_command(sealed, arguments, command):
    program = (
        "import atexit, sys; from hmz.cli import main; "
        "atexit.register(lambda: print(*sys.modules, file=sys.stderr)); main()"
    )
    done = sealed.run(sys.executable, "-c", program, *arguments, check=True)
    lazy = {f"hmz.cli._{name}" for name in ("exec", "runs", "flows", "doctor", "completion")}
    assert {*lazy, "rich", "hmz_tui._main"}.intersection(done.stderr.split()) == {command}
