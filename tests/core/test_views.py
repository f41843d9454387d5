"""What a run's record holds for debugging, and how labels, unknown costs and `--quiet` show."""

import json
import logging
import subprocess

import pytest

from hmz.plugins import events
from hmz.sdk import Hmz
from hmz.sdk.display import brief
from hmz.sdk.fakes import run_fake

TOP = """
    import logging
    class Shell(LocalEnv, BashEnvMixin): ...
    class Envs(EnvCollection):
        workspace: Shell
    class Agents(AgentCollection):
        agent: Agent
        human: Outworlder

    @flow(agents=Agents, envs=Envs, params=FlowParams, hidden=True)
    async def step(task, *, agents, envs, params, ctx):
        session = await agents['agent'].spawn(label='try')
        await agents['agent'].run(f'prompt of {task} [[bash: expr 40 + 2]]', session=session)
        print(f'print of {task}')
        logging.getLogger('mine').warning('log of %s', task)
        await agents['human'].run(f'question of {task}', session=await agents['human'].spawn())
        await envs['workspace'].exec(task, check=True, timeout=0.01 if 'sleep' in task else 0)
"""
BODY = """
    commands = {'one': 'seq 9000; exit 7', 'two': 'sleep 60'}
    calls = [step(commands[n], agents=agents, envs=envs, params={}, label=n) for n in commands]
    await asyncio.gather(*calls, return_exceptions=True)
    {}['missing']
"""


def test_a_run_can_be_debugged_from_its_record(hmz, write_flow, caplog):
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@b"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-qm", "a", "--allow-empty"], check=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True)
    flow = write_flow("mine", BODY, top=TOP)
    printed = hmz("exec", "-f", "mine", "-a", "agent=fake", "go")[1]
    flow.unlink()

    assert "[two] print of sleep 60" in printed
    assert "● one > try: agent is working" in printed
    assert "? Nobody answered: [two] question of sleep 60" in printed
    assert caplog.messages.count("log of sleep 60") == 1

    full = hmz("runs", "show", "--full")[1]
    for part in (
        f"commit  {commit}",
        "hmz     0.",
        "> prompt of sleep 60",
        "│ 42\n",
        "[two] WARNING mine: log of sleep 60",
        "$ [one] seq 9000; exit 7",
        "Exited 7 after",
        "│ 9000\n",
        "was ended after its timeout",
        "check=True",
        "    {}['missing']\n",
    ):
        assert part in full
    assert "│ 5000\n" not in full

    one = hmz("runs", "show", "--full", "--call", "2")[1]
    assert "Exited 7" in one
    assert "│ 42" in one
    assert "sleep 60" not in one
    status, _, stderr = hmz("runs", "show", "--call", "9")
    assert (status, "has no call 9" in stderr) == (2, True)

    rows = [line.split() for line in hmz("runs", "show")[1].splitlines()]
    assert ["·", "two", "failed", "$0.0004", "agent", "$0.0004"] in rows
    assert ["·", "·", "try", "done", "$0.0004", "agent"] in rows
    with open(hmz("runs", "trace")[1].strip()) as trace:
        names = {entry["name"] for entry in json.load(trace)["traceEvents"]}
    assert {"one", "two > try: agent", "sleep 60"} <= names


def test_secrets_stay_out_of_commands_logs_and_tracebacks(
    hmz, write_flow, write_settings, monkeypatch
):
    write_settings("[accounts.a]\nKEY = 'walrus-of-the-account'")
    monkeypatch.setenv("GH_TOKEN", "walrus-of-the-shell")
    body = """
        command = 'echo walrus-of-the-account $GH_TOKEN https://me:walrus@host; exit 1'
        logging.getLogger('mine').error(command)
        await envs['workspace'].exec(command, check=True)
    """
    write_flow("mine", body, top=TOP)
    hmz("exec", "-f", "mine", "-a", "agent=fake", "go")
    record = Hmz().runs.path(Hmz().runs.get("last").id).read_text()
    assert '"stdout":"[secret a.KEY] [secret $env.GH_TOKEN] https://host' in record
    assert "walrus" not in record


async def test_a_skipped_question_and_a_log_with_a_bad_format_do_not_stop_the_flow(
    define, monkeypatch
):
    async def asks(prompt, *, session):
        await session.ask("Which?", ["red"])

    seen = []
    await run_fake("chat", "go", agents={"agent": asks}, observers=[seen.append])
    assert [one.prompt for one in seen if isinstance(one, events.Unanswered)] == ["Which?"]

    @define(agents={})
    async def logs(task):
        logging.getLogger("mine").error("%d", "text")
        return "went on"

    monkeypatch.setattr(logging.getLogger("mine"), "propagate", False)
    assert await run_fake(logs) == "went on"


@pytest.fixture
def unpriced(hmz, write_flow, monkeypatch):
    """What `hmz exec` printed for an unpriced turn, and then on resuming without another."""
    monkeypatch.setattr("hmz.runs._execution.price", lambda *_: None)
    body = """
        if not ctx.resumed:
            await agent.run(task, session=await agent.spawn(label='try'))
            raise LookupError
    """
    write_flow("mine", body, options="resumable=True")
    return [hmz("exec", "-f", "mine", "-a", "fake", "go")[1], hmz("resume")[1]]


@pytest.mark.parametrize("record", ["whole", "crashed", "from an earlier version"])
def test_a_run_with_no_price_is_never_shown_as_free(hmz, unpriced, record):
    path = Hmz().runs.path(Hmz().runs.get("last").id)
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    if record == "crashed":
        lines.pop()
    elif record != "whole":
        del lines[0]["agents"], lines[-1]["priced"]
    path.write_text("".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines))
    listing, report, shown = (hmz("runs", command)[1] for command in ("list", "report", "show"))
    # The resumed call took no turn, so its own row is free.
    shown = "\n".join(line for line in shown.splitlines() if not line.endswith("$0.00"))
    for text in (*unpriced, listing, report, shown):
        assert "unknown" in text
        assert "$0.00" not in text
    assert " fake " in listing
    (listed,) = json.loads(hmz("runs", "list", "--json")[1])
    assert (listed["priced"], listed["agents"]) == (False, {"agent": "fake"})


def test_an_artifact_is_not_taken_for_a_missing_price(hmz, write_flow):
    write_flow("mine", "ctx.artifact('a', {'cost': None, 'priced': False})")
    hmz("exec", "-f", "mine", "-a", "fake", "go")
    path = Hmz().runs.path(Hmz().runs.get("last").id)
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))
    assert Hmz().runs.get("last").priced


@pytest.mark.parametrize(
    ("ending", "status", "stdout"),
    [
        ("return 'two\\nlines'", 0, "two\nlines\n"),
        ("return {'a': [1]}", 0, '{"a": [1]}\n'),
        ("return False", 4, "false\n"),
        ("raise LookupError", 1, ""),
    ],
)
def test_quiet_prints_only_the_result(hmz, write_flow, ending, status, stdout):
    write_flow(
        "mine", f"print('noise')\nawait agent.run(task, session=await agent.spawn())\n{ending}"
    )
    assert hmz("exec", "-f", "mine", "-a", "fake", "--quiet", "go")[:2] == (status, stdout)


@pytest.mark.slow
def test_a_resumed_run_stays_quiet_even_if_a_child_process_prints(hmz, hmz_process, write_flow):
    body = """
        __import__('os').system('echo noise')
        ctx.state['tries'] = ctx.state.get('tries', 0) + 1
        return 'result' if ctx.state['tries'] == 4 else 1 / 0
    """
    write_flow("mine", body, options="resumable=True")
    assert hmz("exec", "-f", "mine", "-a", "fake", "--quiet", "--json", "go")[0] == 2
    hmz("exec", "-f", "mine", "-a", "fake", "--quiet", "go")
    assert "■ mine failed" in hmz("resume", "--no-quiet")[1]
    hmz("resume", "--quiet")
    done = hmz_process("resume")
    assert (done.stdout, done.stderr) == ("result\n", "noise\n")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("FAILED" + " " * 200 + "test_x", "FAILED test_x"),
        ("\n" * 700 + "error", "error"),
        ("a\n" * 700, "a " * 9 + "a…"),
        ("x" * 20, "x" * 20),
        ("x" * 21, "x" * 19 + "…"),
    ],
    ids=["padded", "blank lines first", "many words", "fits", "one long word"],
)
def test_a_brief_text_loses_words_only_where_it_shows_a_cut(text, shown):
    assert brief(text, 20) == shown
