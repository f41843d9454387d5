"""A long run under a subscription, with faults at random and two kills of hmz itself.

pytest tests/end_to_end/test_soak.py -k claude --soak-rounds 100 --soak-seed 1
"""

import json
import random
import shlex
import shutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from hmz_testkit.vendors import CLAUDE, CODEX, KIMI

# The agent, its vendor, and its folder of transcripts.
CLIS = {
    "claude": ("claude", CLAUDE, ".claude/projects"),
    "codex": ("codex/gpt-5.5", CODEX, ".codex/sessions"),
    "kimi": ("kimi", KIMI, ".kimi-code/sessions"),
}
FAULTS = (
    "usage_limit",
    "expired_login",
    "login_service_down",
    "server_error",
    "full_context",
    "output_limit",
    "killed_cli",
    "updated_cli",
)
KILLS = ("killed_hmz", "killed_hmz_and_lost_transcripts")
# It catches only what the official loops catch: hmz must get past every other fault.
LOOP = """
    state = ctx.state
    session = state["session"] = state.get("session") or await agent.spawn()
    while (number := state.get("round", 0)) < int(task):
        Path("round").write_text(str(number))
        try:
            await agent.run(f"Do round {number}.", session=session)
        except SessionLost:
            Path("lost").touch()
        if Path(f"done/{number}").exists():
            state["round"] = number + 1
"""


def plan(rounds, seed):
    """Return each round's fault, or None. Every fault comes at least once."""
    chance, faults = random.Random(seed), [*FAULTS, *KILLS]
    faults += [
        chance.choice(FAULTS) if chance.random() < 0.5 else None
        for _ in range(len(faults) + 1, rounds)
    ]
    chance.shuffle(faults)
    # A CLI that has never answered is not retried, and has nothing to compact.
    return [None, *faults]


class Soak:
    """Plays the model, and injects each round's fault on that round's first request."""

    def __init__(self, user, hosts, cli, faults):
        self.user, self.hosts, self.faults = user, hosts, faults
        self.project = user.sealed.project
        self.injected = set()
        self.real_program = user.sealed.require(cli)
        # In the project, so that a fenced CLI can finish its own update.
        self.program = self.project / "bin" / cli
        for folder in ("bin", "done"):
            (self.project / folder).mkdir()
        self.program.symlink_to(self.real_program)
        user.sealed.export(PATH=f"{self.program.parent}:{user.sealed.variables['PATH']}")

    @property
    def round(self):
        return int((self.project / "round").read_text())

    def script(self, request):
        """Go by the files, because a compacted history no longer says how far the round is."""
        number = self.round
        fault, tokens = self.faults[number], f"[[tokens: {100 + number}]]"
        if (self.project / f"done/{number}").exists():
            step = {"full_context": "[[overflow: 1]]", "output_limit": "[[truncate]]"}.get(
                fault, ""
            )
            return f"{tokens} {step} [[say: Round {number} is done.]]"
        if number not in self.injected:
            self.injected.add(number)
            if script := self.inject(fault):
                return script
        # Repeated, because the results of interrupted calls also move a script on.
        return f"{tokens} [[bash: touch done/{number}]] " * 5

    def inject(self, fault):
        """Cause the fault, and return the script for this request if that is part of it."""
        match fault:
            case "usage_limit":
                self.hosts.limit_resets_at = int(time.time()) + 3
            case "expired_login" | "login_service_down":
                self.hosts.token_failures = 6 if fault == "login_service_down" else 0
                self.hosts.revoke_tokens()
            case "server_error":
                return "[[fail: 500]]"
            case "killed_cli" | "updated_cli":
                if fault == "updated_cli":
                    self.break_the_next_start()
                self.kill_cli()
                return "[[fail: 500]]"
            case _ if fault in KILLS:
                return "[[bash: touch working; sleep 600]] " * 5
        return None

    def break_the_next_start(self):
        restore = shlex.join(["ln", "-sf", str(self.real_program), str(self.program)])
        self.program.unlink()
        self.program.write_text(f"#!/bin/sh\n{restore}\nexit 1\n")
        self.program.chmod(0o755)

    def kill_cli(self):
        python = Path(sys.executable).resolve()
        for process in psutil.Process(self.user.started[-1].pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if Path(process.exe()) != python:
                    process.kill()

    def run(self, *arguments):
        """Run hmz until it exits, or kill it when a round asks for that. Return its status."""
        working = self.project / "working"
        with (self.user.sealed.root / "output").open("a") as output:
            hmz = self.user.start(*arguments, stdout=output, stderr=output)
        self.user.wait_until(
            lambda: working.exists() or hmz.poll() is not None, seconds=60 * len(self.faults)
        )
        working.unlink(missing_ok=True)
        hmz.kill()
        hmz.wait()
        self.user.wait_until(lambda: not self.user.processes())
        return hmz.returncode


@pytest.mark.real
@pytest.mark.timeout(0)  # Each wait has its own, which grows with the rounds.
def test_every_round_is_done_and_paid_for(user, sealed, vendor_hosts, cli, pytestconfig):
    agent, vendor, transcripts = CLIS[cli]
    faults = plan(pytestconfig.getoption("soak_rounds"), pytestconfig.getoption("soak_seed"))
    soak = Soak(user, vendor_hosts, cli, faults)
    vendor_hosts.sign_in(vendor, expired=True)
    sealed.model.default_script = soak.script
    user.write_flow(LOOP)
    user.write_settings("retry_waits = [0.1, 0.2, 0.5, 1, 1, 2, 5]")

    status = soak.run(
        "exec", "-f", "mine", "-a", agent, "-p", "budget.duration=6h", str(len(faults))
    )
    kills = 0
    while status == -signal.SIGKILL:
        kills += 1
        if faults[soak.round] == "killed_hmz_and_lost_transcripts":
            shutil.rmtree(sealed.home / transcripts)
        status = soak.run("resume")

    print(dict(enumerate(faults)), (sealed.root / "output").read_text(), sep="\n")
    assert (status, kills) == (0, len(KILLS))
    assert len(list((sealed.project / "done").iterdir())) == len(faults)
    assert (sealed.project / "lost").exists()
    [summary] = json.loads(sealed.hmz("runs", "--json").stdout)
    print(summary["usage"])
    assert summary["usage"]["output_tokens"] == sealed.model.output_tokens
