"""Time hmz, the bare CLI and the peer on the same work, sealed against the scripted model.

The peer is PyPI's `hmz`, another implementation of the flow API. It is only ever run, in an
environment of its own. Exits 1 if a run did not do its work or a ratio misses its target.
"""

import argparse
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from hmz_testkit.sealed import Sealed

ROOT = Path(__file__).resolve().parent.parent
MEMBERS = [one.parent for one in (*ROOT.glob("hmz-*/src"), *ROOT.glob("flowverses/*/src"))]
PEER = "hmz[kimi]==0.2.2"
TASK = "[[bash: echo turn >> done]] [[say: finished]]"
MODELS = {"claude": "claude-sonnet-5-5", "codex": "gpt-5.5", "kimi": "kimi-k2.5"}
BARE = {
    "claude": "IS_SANDBOX=1 claude --dangerously-skip-permissions --model {model} -p",
    "codex": "codex exec --dangerously-bypass-approvals-and-sandbox --model {model}",
    "kimi": "kimi -p",
}
ON_FAKES = """\
import asyncio, sys
from pathlib import Path
from hmz.sdk import fakes

ref, count = sys.argv[1:]
agent = fakes.FakeAgentDriver()
roles, params = {"agent": agent}, {"count": int(count)}
asyncio.run(fakes.run_fake(ref, "go", agents=roles, params=params, journal=Path("journal")))
Path("done").write_text("turn\\n" * len(agent.prompts))
"""


@dataclass(frozen=True)
class Work:
    title: str
    cli: str | None
    """None runs on the fakes."""
    flow: str
    count: int
    target: float | None = None
    """The upper limit on hmz's time divided by the peer's. Without one, only hmz is timed."""
    memory_target: float | None = None
    bare_target: float | None = None
    """The upper limit on hmz's time divided by the bare CLI's."""


WORKS = (
    Work("1 turn, claude", "claude", "rounds", 1, 0.6),
    Work("1 turn, codex", "codex", "rounds", 1, 0.6),
    Work("10 rounds, claude", "claude", "rounds", 10, 0.5, bare_target=1.1),
    Work("10 rounds, codex", "codex", "rounds", 10, 0.33),
    Work("5 rounds, kimi", "kimi", "rounds", 5, 0.33),
    Work("16 at once, claude", "claude", "together", 16, 0.45),
    Work("16 at once, codex", "codex", "together", 16, 0.25, memory_target=0.5),
    Work("1 fake turn, with imports", None, "rounds", 1, 1.0),
    Work("10,000 fake turns", None, "rounds", 10_000, 1.2),
    Work("100 rounds, claude", "claude", "rounds", 100),
    Work("100 rounds, codex", "codex", "rounds", 100),
    Work("100,000 fake turns", None, "rounds", 100_000),
    Work("1,000 gathered calls", None, "calls", 1_000),
    Work("10,000 gathered calls", None, "calls", 10_000),
)


def hmz_command(scripts: Path, work: Work) -> list[str]:
    ref = f"./work:{work.flow}"
    if work.cli is None:
        return [str(scripts / "python"), "-c", ON_FAKES, ref, str(work.count)]
    given = ["-a", f"agent={work.cli}/{MODELS[work.cli]}", "-p", f"count={work.count}"]
    return [str(scripts / "hmz"), "exec", "-f", ref, *given, "-p", "budget.cost=100", TASK]


def shell_command(cli: str, work: Work) -> list[str]:
    line = f"{BARE[cli].format(model=MODELS[cli])} {shlex.quote(TASK)} </dev/null"
    then = "&" if work.flow == "together" else ";"
    return ["bash", "-c", f"for _ in $(seq {work.count}); do {line} {then} done; wait"]


def megabytes_in(sealed: Sealed) -> float:
    """Sum the memory of the processes with the sealed HOME. Shared pages count once (PSS)."""
    total = 0
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("HOME") == str(sealed.home):
                memory = process.memory_full_info()
                total += getattr(memory, "pss", memory.uss)
    return total / 1e6


def run_once(
    sealed: Sealed, argv: list[str], work: Work, *, measure_memory: bool
) -> tuple[float, float]:
    """Return the seconds taken, and the peak megabytes if `measure_memory`, which slows the run."""
    for name in ("done", "journal"):
        (sealed.project / name).unlink(missing_ok=True)
    peak, start, quiet = 0.0, time.perf_counter(), subprocess.DEVNULL
    with subprocess.Popen(
        argv, cwd=sealed.project, env=sealed.variables, stdin=quiet, stdout=quiet, stderr=quiet
    ) as process:
        while measure_memory and process.poll() is None:
            peak = max(peak, megabytes_in(sealed))
            time.sleep(0.05)
    seconds, done = time.perf_counter() - start, sealed.project / "done"
    turns = len(done.read_text().split()) if done.exists() else 0
    if process.returncode != 0 or turns != work.count:
        sys.exit(f"{work.title}: {argv[0]} exited {process.returncode} after {turns} turns")
    return seconds, peak


def measure(
    work: Work, commands: dict[str, list[str]], repeats: int
) -> dict[str, tuple[float, float]]:
    """Return each command's median seconds and peak megabytes. Runs alternate to share noise."""
    with ExitStack() as stack:
        places = {name: stack.enter_context(Sealed()) for name in commands}
        for sealed in places.values():
            sealed.export(HUMANIZE_SENTRY="off")
            (sealed.project / "work").mkdir()
            shutil.copy(Path(__file__).with_name("work.py"), sealed.project / "work/__init__.py")
        # The run that measures memory also warms each home's caches, and is not timed.
        peaks = {
            name: run_once(places[name], argv, work, measure_memory=True)[1]
            for name, argv in commands.items()
        }
        times: dict[str, list[float]] = {name: [] for name in commands}
        for _ in range(repeats):
            for name, argv in commands.items():
                times[name].append(run_once(places[name], argv, work, measure_memory=False)[0])
    return {name: (statistics.median(times[name]), peaks[name]) for name in commands}


def report(work: Work, results: dict[str, tuple[float, float]]) -> bool:
    cells = [
        f"{results[name][0]:.2f} s, {results[name][1]:.0f} MB" if name in results else ""
        for name in ("hmz", "bare", "peer")
    ]
    verdict, is_met = "", True
    if work.target is not None:
        speed, memory = (
            ours / theirs for ours, theirs in zip(results["hmz"], results["peer"], strict=True)
        )
        is_met = speed <= work.target and memory <= (work.memory_target or memory)
        verdict = f"{speed:.2f} ({work.target})"
        verdict += f", memory {memory:.2f} ({work.memory_target})" if work.memory_target else ""
    if work.bare_target is not None:
        against_bare = results["hmz"][0] / results["bare"][0]
        is_met &= against_bare <= work.bare_target
        verdict += f", bare {against_bare:.2f} ({work.bare_target})"
    print(
        "|",
        " | ".join([work.title, *cells, verdict + ("" if is_met else " missed")]),
        "|",
        flush=True,
    )
    return is_met


def install(folder: Path, python: str, *what: str | Path) -> Path:
    """Install as a user would, from wheels and compiled, and return the scripts folder."""
    uv = Path(sys.executable).with_name("uv")
    for step in (
        ("venv", "--no-project", "--python", python, folder),
        ("pip", "install", "--compile-bytecode", "--no-sources", "--python", folder, *what),
    ):
        subprocess.run([uv, "--quiet", *step], check=True, cwd=folder.parent)
    return folder / "bin"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="run the work whose title contains any of these")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--python", default="3.12", help="a Python 3.12, which the peer needs")
    options = parser.parse_args()
    os.environ.setdefault("HMZ_TEST_CLIS", str(ROOT / ".clis"))
    works = [one for one in WORKS if any(word in one.title for word in options.only or [""])]
    met = []
    with tempfile.TemporaryDirectory() as folder:
        ours = install(Path(folder, "ours"), options.python, "--reinstall", *MEMBERS)
        peer = install(Path(folder, "peer"), options.python, PEER)
        print("| Work | hmz | Bare CLI | Peer | hmz / peer (target) |\n|---|---|---|---|---|")
        for work in works:
            commands = {"hmz": hmz_command(ours, work)}
            if work.target is not None:
                commands |= {"bare": shell_command(work.cli, work)} if work.cli else {}
                commands["peer"] = hmz_command(peer, work)
            # Runs on the fakes are the shortest and noisiest, so they are repeated more.
            repeats = options.repeats * (1 if work.cli else 3) if work.target else 1
            met.append(report(work, measure(work, commands, repeats)))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
