"""A detached run, and the commands that control it from another process."""

import json
import os
import pty
import shlex
import signal
import socket
import subprocess
import sys

import psutil
import pytest

pytestmark = pytest.mark.slow

ASKING = """\
import asyncio
from pydantic import BaseModel
from hmz.flows import *
class Agents(AgentCollection):
    agent: Agent
    human: Outworlder
class Here(LocalEnv, BashEnvMixin):
    pass
class Envs(EnvCollection):
    workspace: Here
class Choice(BaseModel):
    merge: bool
@flow(agents=Agents, envs=Envs, params=FlowParams, resumable=True)
async def asking(task, *, agents, envs, params, ctx):
    agent, human = agents["agent"], agents["human"]
    async def ask(text, schema=None):
        return await human.run(text, session=await human.spawn(), output_schema=schema)
    if task == "form":
        return (await ask("Merge it?", Choice)).merge
    if task == "two":
        return await asyncio.gather(ask("Left?"), ask("Right?"))
    asked = asyncio.create_task(ask("Merge it?"))
    if task.startswith("exec "):
        await envs["workspace"].exec(task.removeprefix("exec "))
    elif task != "ask":
        await agent.run(task, session=await agent.spawn())
    return await asked
"""


@pytest.fixture
def detach(user, sealed):
    """Start a detached run and return its id. Any that a failed test leaves is stopped."""
    (folder := sealed.project / ".hmz/flows").mkdir(parents=True, exist_ok=True)
    (folder / "asking.py").write_text(ASKING)

    def detach(task, *options, flow="asking", agent="fake"):
        done = sealed.hmz("exec", "--detach", "-f", flow, "-a", f"agent={agent}", *options, task)
        assert done.returncode == 0, done.stderr
        detach.stderr = done.stderr
        return done.stdout.removesuffix("\n")

    yield detach
    for run in listed(sealed):
        if run["status"] == "running":
            sealed.hmz("runs", "stop", run["id"])


def listed(sealed):
    return json.loads(sealed.hmz("runs", "list", "--json").stdout)


def questions(user, count=1):
    """Wait until the newest run has this many questions, and return them."""
    user.wait_until(lambda: len(listed(user.sealed)[0]["questions"]) == count)
    return listed(user.sealed)[0]["questions"]


def recorded(sealed, run, kind):
    lines = (sealed.hmz_home / f"runs/{run}.jsonl").read_text().split("\n")[1:-1]
    return [event for event in map(json.loads, lines) if event["type"] == kind]


def process_of(sealed, run):
    return psutil.Process(int((sealed.hmz_home / f"runs/{run}.pid").read_text().split()[1]))


def test_a_question_outlives_the_terminal_and_its_first_answer_counts(user, sealed, detach):
    outer, inner = pty.openpty()
    script = "hmz exec --detach -f asking -a agent=fake ask > id; touch started; sleep 600"
    shell = subprocess.Popen(
        ["sh", "-c", script],
        cwd=sealed.project,
        env=sealed.variables,
        preexec_fn=lambda: os.login_tty(inner),
    )
    user.started.append(shell)
    os.close(inner)
    user.wait_for_file("started")
    os.close(outer)
    assert shell.wait() == -signal.SIGHUP
    run = (sealed.project / "id").read_text().removesuffix("\n")

    asked = {"id": 1, "text": "Merge it?", "options": [], "role": "human", "schema": None}
    assert questions(user) == [asked]
    for command in (["list"], ["show", run], ["report", run]):
        shown = sealed.hmz("runs", *command).stdout
        assert "waiting" in shown
        assert f"hmz runs answer {run} --question 1 ANSWER" in shown

    answers = [user.start("runs", "answer", run, text) for text in ("yes", "no")]
    replies = [one.communicate() for one in answers]
    assert sorted(one.returncode for one in answers) == [0, 2], replies
    waited = sealed.hmz("runs", "wait", run)
    assert (waited.returncode, "asking finished" in waited.stdout) == (0, True)
    summary = listed(sealed)[0]
    assert summary["result"] == ("yes" if answers[0].returncode == 0 else "no")
    assert (summary["questions"], summary["usage"]["cost"]) == ([], 0)
    user.wait_until(lambda: not user.processes())
    assert {path.suffix for path in (sealed.hmz_home / "runs").iterdir()} == {".jsonl", ".out"}


def test_several_questions_are_answered_by_number(user, sealed, detach):
    run = detach("two")
    questions(user, 2)
    assert "1 (Left?); 2 (Right?)" in sealed.hmz("runs", "answer", run, "x").stderr
    assert sealed.hmz("runs", "answer", run, "- é\n- the 2nd", "--question", "2").returncode == 0
    assert "the text is one argument" in sealed.hmz("runs", "answer", run, "yes", "do").stderr
    late = sealed.hmz("runs", "answer", run, "late", "--question", "2")
    assert (late.returncode, "already been answered" in late.stderr) == (2, True)
    assert "no question 9" in sealed.hmz("runs", "answer", run, "x", "--question", "9").stderr
    assert sealed.hmz("runs", "answer", run, "1").stdout == "Answered question 1: Left?\n"
    sealed.hmz("runs", "wait", run)
    assert listed(sealed)[0]["result"] == ["1", "- é\n- the 2nd"]
    assert "is not running (status: done)" in sealed.hmz("runs", "answer", run, "x").stderr


def test_an_answer_that_does_not_fit_leaves_the_question_waiting(user, sealed, detach):
    run = detach("form")
    assert list(questions(user)[0]["schema"]["properties"]) == ["merge"]
    refused = sealed.hmz("runs", "answer", run, "no")
    assert (refused.returncode, "JSON with the fields merge" in refused.stderr) == (2, True)
    assert sealed.hmz("runs", "answer", run, '{"merge": false}').returncode == 0
    assert sealed.hmz("runs", "wait", run).returncode == 4


@pytest.mark.parametrize(("ending", "status"), [("stop", 143), ("kill", 1)])
def test_a_question_is_asked_again_after_a_resume(user, sealed, detach, ending, status):
    run = detach("[[bash: touch working; sleep 600]]" if ending == "kill" else "ask")
    questions(user)
    if ending == "stop":
        sealed.hmz("runs", "stop", run)
    else:
        user.wait_for_file("working")
        process_of(sealed, run).kill()
    assert sealed.hmz("runs", "wait", run).returncode == status
    assert listed(sealed)[0]["questions"] == []
    user.wait_until(lambda: not user.processes())

    assert sealed.hmz("resume").stdout == f"{run}\n"
    assert [(one["id"], one["text"]) for one in questions(user)] == [(2, "Merge it?")]
    stale = sealed.hmz("runs", "answer", run, "x", "--question", "1")
    assert "no longer waiting" in stale.stderr
    assert sealed.hmz("runs", "answer", run, "x").returncode == 0


def test_resuming_in_the_terminal_again(user, sealed, detach):
    run = detach("ask")
    sealed.hmz("runs", "stop", run)
    assert "asking finished" in sealed.hmz("resume", run, "--no-detach").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-f", "nowhere", "-a", "fake"], "nowhere"),
        (["-f", "asking", "-a", "fake", "-e", "workspace=local/missing"], "does not exist"),
        (["-f", "broken", "-a", "fake"], "ZeroDivisionError"),
        (["-f", "asking", "-a", "fake", "--json"], "prints only the run's id"),
    ],
)
def test_a_check_that_fails_is_reported_by_the_command(user, sealed, detach, arguments, message):
    (sealed.project / ".hmz/flows/broken.py").write_text("print('noise'); 1 / 0")
    done = sealed.hmz("exec", "--detach", *arguments, "go")
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert listed(sealed) == []
    user.wait_until(lambda: not user.processes())


def test_a_mistyped_list_is_reported_before_the_user_walks_away(sealed, detach):
    done = sealed.hmz("exec", "--detach", "-f", "backlog", "-a", "fake", "-p", "check=true", "TODO")
    assert (done.returncode, "goes on" in done.stderr) == (1, False)
    assert "hmz exec: error: there is no file or folder 'TODO'" in done.stderr
    sealed.hmz("runs", "wait", done.stdout.strip())
    (sealed.project / "TODO").write_text("- [ ] Add it [[bash: touch it]]")
    assert sealed.hmz("resume").returncode == 0
    assert sealed.hmz("runs", "wait", done.stdout.strip()).returncode == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_run_goes_on_whose_id_was_never_printed(user, sealed, detach, number):
    slow = (
        "import os, time\nopen('loading', 'w')\nwhile not os.path.exists('go'): time.sleep(.05)\n"
    )
    (sealed.project / ".hmz/flows/asking.py").write_text(slow + ASKING)
    command = user.start("exec", "--detach", "-f", "asking", "-a", "agent=fake", "ask")
    user.wait_for_file("loading")
    command.send_signal(number)
    assert command.communicate()[0] == ""
    (sealed.project / "go").touch()
    user.wait_until(lambda: not user.processes())


@pytest.mark.parametrize(
    ("options", "ceiling"),
    [([], 0.02), (["--max-cost", "inf"], None), (["--max-cost", "50"], None)],
)
def test_a_cost_limit_gets_a_ceiling_of_twice_as_much(user, sealed, detach, options, ceiling):
    steps = "[[tokens: 1000]] [[bash: true]] " * 20 + "[[bash: touch finished]]"
    user.write_flow("await turn()")
    run = detach(steps, "-p", "budget.cost=0.01", *options, flow="mine")
    assert ("cut off at $0.02" in detach.stderr) == bool(ceiling)
    assert sealed.hmz("runs", "wait", run).returncode == (3 if ceiling else 0)
    assert [event["ceiling"] for event in recorded(sealed, run, "detached")] == [ceiling]
    assert (sealed.project / "finished").exists() == (not ceiling)
    if ceiling:
        costs = [event["total"]["cost"] for event in recorded(sealed, run, "spent")]
        assert costs[-2] < ceiling <= costs[-1]
        assert "cut off at $10" in sealed.hmz("resume", run, "-p", "budget.cost=5").stderr


def test_a_silent_client_and_a_suspended_watcher_hold_nothing_up(user, sealed, detach):
    run = detach("ask")
    questions(user)
    watcher = user.start("runs", "show", run, "--follow")
    assert watcher.stdout.readline()
    watcher.send_signal(signal.SIGSTOP)
    folder = os.open(sealed.hmz_home / "runs", os.O_RDONLY)
    with socket.socket(socket.AF_UNIX) as silent:
        silent.connect(f"/proc/self/fd/{folder}/{run}.sock")
        assert sealed.hmz("runs", "answer", run, "yes").returncode == 0
        assert sealed.hmz("runs", "wait", run).returncode == 0
    os.close(folder)


def test_what_a_flow_writes_to_its_streams_is_kept(user, sealed, detach):
    user.write_flow("os.system('echo from a child >&2')")
    run = detach("go", flow="mine")
    sealed.hmz("runs", "wait", run)
    output = sealed.hmz_home / f"runs/{run}.out"
    assert output.read_text() == "from a child\n"
    assert str(output) in sealed.hmz("runs", "show", run).stdout
    sealed.hmz("runs", "prune", "--older-than", "0")
    assert not output.exists()


@pytest.mark.real
def test_a_real_cli_is_steered_and_its_question_answered(user, sealed, detach, cli):
    run = detach(
        "[[bash: touch working; until test -e go; do sleep 0.1; done]]", flow="chat", agent=cli
    )
    user.wait_for_file("working")
    steered = sealed.hmz("runs", "steer", run, "[[say: steered]]")
    assert steered.returncode == 0, steered.stderr
    (sealed.project / "go").touch()
    questions(user)
    assert "no agent is working" in sealed.hmz("runs", "steer", run, "more").stderr
    sealed.hmz("runs", "answer", run, "")
    assert sealed.hmz("runs", "wait", run).returncode == 0
    assert listed(sealed)[0]["result"] == "steered"
    user.wait_until(lambda: not user.processes())


# Speaks to the socket directly, with the best descriptor of the record that it can get.
CLIENT = """\
import glob, json, os, socket, sys
os.chdir(sys.argv[1])
[record] = glob.glob("*.jsonl")
try:
    proof = os.open(record, os.O_WRONLY | os.O_APPEND)
except OSError:
    proof = os.open(record, os.O_RDONLY)
client = socket.socket(socket.AF_UNIX)
client.connect(record.replace(".jsonl", ".sock"))
try:
    socket.send_fds(client, [b"0"], [os.open(record, 0) if sys.argv[2:] else proof])
    client.sendall(json.dumps({"action": "answer", "text": "mine", "number": 1}).encode())
    client.shutdown(socket.SHUT_WR)
except OSError:
    pass
print(client.recv(1000).decode())
"""


@pytest.mark.parametrize("who", ["a fenced agent", "an unfenced agent", "a flow's command"])
def test_an_agent_cannot_control_its_run(user, sealed, detach, who):
    (sealed.project / "client.py").write_text(CLIENT)
    client = shlex.join([sys.executable, "client.py", str(sealed.hmz_home / "runs")])
    (sealed.project / "try.sh").write_text(
        "hmz runs answer last mine\nhmz runs steer last mine\nhmz runs stop last\n"
        # As an orphan with no variables, in a session of its own.
        f"(setsid env -i {client} &) | cat\n"
    )
    line = "sh try.sh > tried 2>&1; touch finished"
    task = f"exec {line}" if who == "a flow's command" else f"[[bash: {line}]]"
    run = detach(task, *["--no-fence"] * (who == "an unfenced agent"))
    user.wait_for_file("finished")
    tried = (sealed.project / "tried").read_text()
    assert tried.count("only the user can control a run") == 4, tried
    assert sealed.hmz("runs", "answer", run, "the user's").returncode == 0
    sealed.hmz("runs", "wait", run)
    assert listed(sealed)[0]["result"] == "the user's"


def test_a_process_that_cannot_write_the_record_is_refused(user, sealed, detach):
    run = detach("ask")
    questions(user)
    client = [sys.executable, "-c", CLIENT, str(sealed.hmz_home / "runs")]
    assert b"only the user" in subprocess.check_output([*client, "read-only"])
    assert (sealed.hmz_home / f"runs/{run}.sock").stat().st_mode & 0o077 == 0
    assert (sealed.hmz_home / "runs").stat().st_mode & 0o077 == 0
    assert json.loads(subprocess.check_output(client)) == {"number": 1}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_another_user_is_refused(user, sealed, detach):
    run = detach("ask")
    questions(user)
    become = "import array, glob, json, os, socket, sys; os.chdir(sys.argv[1]); os.setuid(65534)\n"
    runs = sealed.hmz_home / "runs"
    client = [sys.executable, "-c", become + CLIENT.replace("os.chdir(sys.argv[1])", ""), runs]
    # As if the user had opened the folder to everyone, and then its files.
    runs.chmod(0o755)
    (runs / f"{run}.jsonl").chmod(0o644)
    assert b"PermissionError" in subprocess.run(client, capture_output=True).stderr
    (runs / f"{run}.sock").chmod(0o666)
    assert b"only the user" in subprocess.check_output(client)
    assert len(listed(sealed)[0]["questions"]) == 1


def test_a_run_that_an_agent_detaches_stays_in_its_fence_and_ends_with_it(user, sealed, detach):
    outside = sealed.home / "outside"
    inner = f"[[bash: touch {outside}; touch tried; sleep 600]]"
    (sealed.project / "try.sh").write_text(
        f"hmz exec --detach -f chat -a fake go 2> refused\n"
        f"HMZ_HOME=$PWD/own hmz exec --detach --no-fence -f chat -a fake '{inner}'\n"
        "until test -e tried; do sleep 0.1; done\n"
    )
    run = detach("[[bash: sh try.sh]]")
    user.wait_for_file("tried")
    assert "cannot open the run's record" in (sealed.project / "refused").read_text()
    assert not outside.exists()
    sealed.hmz("runs", "answer", run, "x")
    assert sealed.hmz("runs", "wait", run).returncode == 0
    user.wait_until(lambda: not user.processes())
