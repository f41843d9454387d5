import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

from hmz.flows import InputError
from hmz.plugins import events
from hmz.sdk import Hmz
from hmz_notify._messages import Composer

ALL = ("end", "question", "budget", "wait")
USAGE = {"cost": 0.0, "output_tokens": 0, "duration": 0.0}


@pytest.fixture
def configure(sealed):
    def configure(**table):
        sealed.hmz_home.mkdir(exist_ok=True)
        lines = [f"{key} = {json.dumps(value)}" for key, value in table.items()]
        (sealed.hmz_home / "config.toml").write_text("\n".join(["[plugins.notify]", *lines]))

    return configure


@pytest.fixture
def server():
    """A service on loopback. It takes `/ok`, fails `/secret-bad`, and never answers `/hang`."""
    ended = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if self.path == "/hang":
                ended.wait()
                return
            if self.path == "/ok":
                server.received.append(body)
            self.send_response(200 if self.path == "/ok" else 500)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.received, server.url = [], f"json://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        ended.set()
        server.shutdown()


def messages(*later, on=ALL):
    started = events.RunStarted(
        run="R1",
        flow="mine",
        name="mine",
        origin="",
        task="Fix it.",
        folder="/app",
        agents={},
        envs={},
        params={},
        budget={"cost": 1},
        usage=USAGE,
        resumed=False,
    )
    composer = Composer(on)
    for event in later:
        event.run = "R1"
    return list(filter(None, map(composer.message_for, (started, *later))))


def retrying(at, wait):
    return events.Retrying(at=at, session=1, role="coder", error="limit", agent="a", wait=wait)


def ended(status="done", result=None, cost=0.5, error=None):
    return events.RunEnded(status=status, result=result, error=error, usage=USAGE | {"cost": cost})


def test_one_message_covers_the_turns_that_wait_together():
    sent = messages(retrying(0, 60), retrying(1, 3600), retrying(9, 3600), retrying(4000, 600))
    assert [one.title for one in sent] == [
        "hmz: mine is waiting for 1h00m",
        "hmz: mine is waiting for 10m00s",
    ]


def test_the_budget_is_reported_once_even_if_only_the_end_shows_it():
    beats = [events.Heartbeat(usage=USAGE | {"cost": cost}) for cost in (0.5, 1, 2)]
    assert [one.variables["HMZ_EVENT"] for one in messages(*beats, ended("spent", cost=2))] == [
        "budget",
        "end",
    ]
    [only] = messages(ended("spent", cost=2), on=["budget"])
    assert "$2.00 of $1.00" in only.body


@pytest.mark.parametrize(
    ("event", "title"),
    [
        (ended(), "hmz: mine finished"),
        (ended(result=False), "hmz: mine returned False"),
        (ended("failed", error="ValueError: no"), "hmz: mine failed"),
    ],
)
def test_the_title_says_how_the_run_ended(event, title):
    [message] = messages(event)
    assert message.title == title
    assert (event.error or "") in message.body
    assert message.body.endswith("Next: hmz runs report R1")


def test_a_refused_run_and_a_chat_at_its_terminal_send_nothing():
    idle = events.Asked(question=1, role="human", prompt="")
    assert messages(idle, ended("refused")) == []
    assert len(messages(events.Detached(), idle)) == 1


def test_a_question_is_cleaned_and_cut_but_keeps_its_command():
    prompt = f"\x1b[2J\0\ud800 Use sk-{'a1' * 20}? {'long ' * 5000}"
    [message] = messages(events.Asked(question=3, role="human", prompt=prompt, options=["Yes"]))
    assert not {"\x1b", "\0", "\ud800"} & set(message.body)
    assert "a1a1" not in message.body
    assert len(message.body) < 3200
    assert message.body.endswith("1. Yes\n\nNext: hmz runs answer R1 --question 3 ANSWER")


async def test_a_mistake_in_the_table_refuses_the_run(configure):
    configure(command="true", on=["finish"])
    with pytest.raises(InputError, match=r"plugins\.notify\.on\.0: .*'end', 'question'"):
        await Hmz().run("chat", "go", ["fake"])


@pytest.mark.slow
async def test_a_command_hears_of_a_detached_run_and_answers_it(sealed, configure, server):
    command = (
        'cat > "$HMZ_EVENT"; test $HMZ_EVENT = end || hmz runs answer $HMZ_RUN "";'
        'test $HMZ_EVENT != end || hmz runs list --json > listing; touch "$HMZ_EVENT-$HMZ_STATUS"'
    )
    configure(command=command, urls=f"{server.url}/ok", timeout=120)
    task = "$(touch hacked) @everyone <!channel>"
    run = await Hmz().start_detached("chat", task, ["fake"])
    async with asyncio.timeout(120):
        while not (sealed.home / "end-done").exists() or len(server.received) < 2:
            await asyncio.sleep(0.05)

    assert f"hmz runs answer {run.id} --question 1" in (sealed.home / "question").read_text()
    assert (sealed.home / "end").read_text().startswith(f"hmz: chat finished\n\n{task}")
    assert json.loads((sealed.home / "listing").read_text())[0]["status"] == "done"
    assert not (sealed.home / "hacked").exists()
    by_title = {one["title"]: one["message"] for one in server.received}
    assert by_title.keys() == {"hmz: chat is waiting for you", "hmz: chat finished"}
    assert "@\u200beveryone <\u200b!channel>" in by_title["hmz: chat finished"]


@pytest.mark.slow
def test_a_notifier_that_fails_or_hangs_is_only_a_warning(sealed, configure, server):
    urls = [f"{server.url}/hang?rto=600", "secret-nonsense"]
    configure(command="sleep 600 & echo $! > child; wait", urls=urls, timeout=10)
    done = sealed.hmz("exec", "-f", "chat", "-a", "fake", "go")
    assert (done.returncode, Hmz().runs.get("last").status) == (0, "done")
    assert "the command failed: it timed out after 10s" in done.stderr
    assert "URL 1 (json) failed: it timed out" in done.stderr
    assert "URL 2 failed" in done.stderr
    assert "secret" not in done.stderr
    child = int((sealed.home / "child").read_text())
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == "zombie"


@pytest.mark.slow
def test_the_test_command_reports_each_target(sealed, configure, server):
    assert "set `command` or `urls`" in sealed.hmz("notify").stderr
    urls = [f"{server.url}/ok", f"{server.url}/secret-bad"]
    configure(command="echo no such thing; exit 3", urls=urls, timeout=120)
    done = sealed.hmz("notify")
    command, good, bad = done.stdout.splitlines()
    assert (done.returncode, good) == (1, "✓ URL 1 (json)")
    assert command == "✗ the command: it exited 3: no such thing"
    assert ("500" in bad, "secret" in bad) == (True, False)
    assert [one["title"] for one in server.received] == ["hmz: a test"]
