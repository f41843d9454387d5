import json
import sys

import pytest

from hmz.sdk import Hmz

TURN = "await agent.run(task, session=await agent.spawn())"


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("-f ralph_lop -a fake go", "did you mean 'ralph_loop'?"),
        ("-f @oficial/goal -a fake go", "did you mean 'official'?"),
        ("-f ./nowhere -a fake go", "no flow at"),
        ("-f goal -a wroker=fake go", "did you mean 'worker'?"),
        ("-f goal go", "add -a worker=CLI"),
        ("-f goal -a worker=cluade go", "did you mean 'claude'?"),
        ("-f goal -a worker=walrus go", "installed are"),
        ("-f goal -a claude/sonnet:hihg go", "did you mean 'high'?"),
        ("-f goal -a fake@work go", "[accounts.work]"),
        ("-f goal -a claude go", "not on PATH: install it with `npm"),
        (
            "-f goal -a qwen go",
            "goal: 'worker' needs GoalCommandAgentMixin, which qwen does not support",
        ),
        ("-f goal -a fake -a fake go", "goal: the flow drives 1 agents, 2 given"),
        ("-f rlar -a actor=fake -a fake go", "or for none"),
        ("-f until -a fake go", "add -p check="),
        ("-f until -a fake -p check=true,round=2 go", "did you mean 'rounds'?"),
        ("-f until -a fake -p check=true,rounds=many go", "rounds: Input should be"),
        ("-f goal -a fake -p budget.cots=1 go", "did you mean 'cost'?"),
        ("-f goal -a fake -p budget.cost=nan go", "budget.cost must be"),
        ("-f goal -a fake -p budget.cost=-1 go", "zero or more"),
        ("-f goal -a fake -p budget.duration=soon go", "1h30m"),
        ("-f goal -a fake -p budget=1 go", "budget.cost="),
        ("-f goal -a fake -e workspace=locl go", "did you mean 'local'?"),
        ("-f goal -a fake -e workspace=local/no/such go", "/no/such"),
        ("-f goal -a fake -e workspace=ssh@box/srv go", "this machine"),
        ("-f goal -a fake -e box=local go", "no environment role 'box'"),
        ("-f goal -a fake --resume go", "no unfinished run"),
        ("-f goal -a fake \t", "the task is empty"),
        ("-f goal -a fake caf\udce9", "not UTF-8 at character 3"),
        ("-f goal -a fake fix the bug", "'the' follows it: quote it all"),
        ("-f ~no-such-user/x -a fake go", "no flow at"),
    ],
)
def test_bad_input_is_one_line_that_names_the_fix(hmz, monkeypatch, line, said):
    monkeypatch.setenv("PATH", "/nonexistent")
    status, _, stderr = hmz("exec", *line.split(" "))
    assert (status, stderr.count("\n"), list(Hmz().runs)) == (2, 1, [])
    assert stderr.startswith("hmz exec: error: ")
    assert said in stderr


def test_a_removed_current_folder_is_one_line(hmz, project):
    project.rmdir()
    for command in (("runs", "list"), ("exec", "-f", "goal", "-a", "fake", "go"), ("doctor",)):
        status, _, stderr = hmz(*command)
        assert (status, stderr.count("\n"), "has been removed" in stderr) == (2, 1, True)


@pytest.mark.parametrize("task", ["- [ ] fix this", "---\ntitle: notes\n---\nfix this"])
def test_a_task_may_start_with_a_dash(hmz, task):
    assert hmz("exec", task, "-f", "goal", "-a", "fake")[0] == 0
    assert Hmz().runs.get("last").task == task


@pytest.mark.parametrize(
    ("body", "status", "summary"),
    [
        (TURN, 0, "finished"),
        ("return False", 4, "returned False"),
        (f"while True: {TURN}", 3, "spent its budget"),
        (
            f"async with asyncio.TaskGroup() as group:\n    while True: {TURN}",
            3,
            "spent its budget",
        ),
        ("raise SystemExit(7)", 1, "failed"),
        ("async def leave(): raise SystemExit(7)\nawait asyncio.gather(leave())", 1, "failed"),
        (f"async def leave(_): raise SystemExit(7)\nagent.on_stop(leave)\n{TURN}", 1, "failed"),
        ("raise KeyboardInterrupt", 130, "was stopped"),
    ],
)
def test_the_status_says_how_the_run_ended(hmz, write_flow, body, status, summary):
    write_flow("mine", body)
    ended = hmz("exec", "-f", "mine", "-a", "fake", "-p", "budget.output_tokens=20", "go")
    assert ended[0] == status
    assert f"■ mine {summary}" in ended[1]


def test_the_transcript_is_plain_text_under_role_names(hmz, write_flow):
    write_flow("mine", f"print('a flow speaks')\n{TURN}")
    task = "[[bash: true]] [[say: \x1b[2J[bold]two\n■ lines]]"
    status, stdout, stderr = hmz("exec", "-f", "mine", "-a", "agent=fake/m", task)
    assert (status, stderr) == (0, "")
    assert stdout.splitlines()[:7] == [
        "· no budget was given, so this run has the default of $10 and 2,000,000 output tokens: "
        "set one with -p budget.cost=USD",
        "a flow speaks",
        "● agent is working",
        "● Bash(true)",
        "● [bold]two",
        "  ■ lines",
        "✻ input 200 · output 20 · $0.0004 · m · agent",
    ]


@pytest.mark.parametrize(
    ("body", "last"),
    [("raise KeyError('oops')", "KeyError: 'oops'"), ("raise SystemExit(5)", "sys.exit(5)")],
)
def test_an_exception_shows_the_flows_frames_and_not_the_engines(hmz, write_flow, body, last):
    inner = write_flow("inner", body)
    outer = write_flow("outer", "await load('inner')(task, agents=agents, envs={}, params={})")
    status, _, stderr = hmz("exec", "-f", "outer", "-a", "fake", "go")
    files = [line.split('"')[1] for line in stderr.splitlines() if line.startswith('  File "')]
    assert (status, sorted(files)) == (1, [str(inner), str(outer)])
    assert stderr.endswith(f"{last}\n")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("agnet = 'fake'", "agnet: not a setting: did you mean 'agent'?"),
        ("[budget]\ncost = -1", "budget.cost must be"),
        ("silence = 'long'", "silence: "),
        ("[prices.m]\ninput = 1\noutput = 1\ncahce_read = 1", "prices.m.cahce_read: "),
        ("[accounts.a]\nKEY = 12345678", "accounts.a.KEY: "),
        ("agent = ", "line 1"),
        ("agent = 'claud'", "agent: no driver is called 'claud'"),
        ("writable = ['x']", "writable.0: a path here must start with /"),
        ("[fallbacks]\nfake = 'claude'", "fallbacks.fake: write a list"),
        ("[fallbacks]\nfake = ['walrus']", 'fallbacks."fake": '),
    ],
)
def test_a_wrong_setting_is_named_with_its_file_and_key(hmz, write_settings, text, said):
    file = write_settings(f"{text}\n")
    agent = () if text.startswith("agent") else ("-a", "fake")
    status, _, stderr = hmz("exec", "-f", "goal", *agent, "go")
    assert status == 2
    assert f"{file}: " in stderr
    assert said in stderr
    assert "12345678" not in stderr


def test_a_setting_that_would_never_be_used_is_warned_of(hmz, write_settings):
    file = write_settings("[fallbacks]\nfaek = ['fake']\n[plugins.slrum]\n[plugins.ssh]\n")
    status, stdout, _ = hmz("exec", "-f", "goal", "-a", "fake", "go")
    warned = [line.partition(f"{file}: ")[2] for line in stdout.splitlines() if str(file) in line]
    assert status == 0
    assert [line.partition(":")[0] for line in warned] == ['fallbacks."faek"', "plugins.slrum"]
    assert "did you mean 'fake'?" in warned[0]
    assert "did you mean 'slurm'?" in warned[1]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_settings_saved_on_windows_give_the_default_agent_and_budget(hmz, write_settings, encoding):
    write_settings("agent = 'fake/set'\r\n[budget]\r\noutput_tokens = 30\r\n", encoding)
    status, stdout, _ = hmz("exec", "-f", "ralph_loop", "go")
    assert (status, stdout.count("· set · agent")) == (3, 3)


def test_flows_are_listed_shown_checked_and_copied(hmz, project):
    assert hmz("flows", "copy", "until")[0] == 0
    copied = project / ".hmz/flows/until/__init__.py"
    copied.write_text(copied.read_text() + "# mine\n")
    assert hmz("flows", "copy", "@official/until")[0] == 2
    assert copied.read_text().endswith("# mine\n")
    listed = [
        one for one in json.loads(hmz("flows", "list", "--json")[1]) if one["name"] == "until"
    ]
    assert [(one["place"], one["shadowed"]) for one in listed] == [
        ("local", False),
        ("official", True),
    ]
    assert "hmz exec -f until -a agent=CLI -p check=VALUE" in hmz("flows", "show", "until")[1]
    assert hmz("flows", "check", "until")[:2] == (0, "until:until is valid\n")
    copied.write_text("def (")
    status, _, stderr = hmz("flows", "check", "until")
    assert (status, f"{copied}:1: SyntaxError" in stderr) == (2, True)


def test_drivers_says_which_clis_can_fill_a_role(hmz):
    worker = json.loads(hmz("drivers", "-f", "goal", "--json")[1])["worker"]
    assert worker["claude"] is None
    assert worker["qwen"].endswith("which qwen does not support")


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("import no_such_module", "ModuleNotFoundError"),
        ("raise SystemExit", "SystemExit"),
        ("@hookimpl\ndef hmz_drivers(unheard_of): ...", "unheard_of"),
        ("@hookimpl\ndef hmz_drivres(): ...", "hmz_drivres"),
        ("@hookimpl\ndef hmz_drivers(): return ['walrus']", "not a DriverSpec"),
        (
            "@hookimpl\ndef hmz_drivers(): return [DriverSpec(name='fake', implementation='a:b')]",
            "hmz-driver-fake has that name",
        ),
    ],
)
def test_a_broken_plugin_is_reported_and_stops_no_other(hmz, project, monkeypatch, source, problem):
    (info := project / "a_plugin-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: a-plugin\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[hmz]\nbroken = a_plugin\n")
    (project / "a_plugin.py").write_text(f"from hmz.plugins import *\n{source}\n")
    monkeypatch.syspath_prepend(project)
    try:
        (listed,) = [one for one in json.loads(hmz("plugins", "--json")[1]) if one["problems"]]
        assert hmz("exec", "-f", "goal", "-a", "fake", "go")[0] == 0
    finally:
        sys.modules.pop("a_plugin", None)
    assert (listed["distribution"], listed["version"]) == ("a-plugin", "1.0")
    assert problem in listed["problems"][0]


def test_the_help_lists_plugins_commands_and_an_unknown_one_gets_its_near_match(hmz):
    assert "demo" in hmz("--help")[1]
    assert hmz("--version")[1].startswith("hmz 0.")
    assert hmz("exce") == (
        2,
        "",
        "hmz exce: error: there is no such command: did you mean 'exec'?\n",
    )


def test_a_trace_names_its_tracks_as_perfetto_expects(hmz, project):
    hmz("exec", "-f", "goal", "-a", "fake/m", "go")
    assert hmz("runs", "trace", "-o", "trace.json")[0] == 0
    entries = json.loads((project / "trace.json").read_text())["traceEvents"]
    assert [(one["name"], one["args"]["name"]) for one in entries if one["ph"] == "M"] == [
        ("process_name", "calls"),
        ("process_name", "sessions"),
        ("thread_name", "goal:goal"),
        ("thread_name", "worker on fake/m"),
    ]
