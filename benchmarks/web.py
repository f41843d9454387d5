"""Time hmz web's pages in Chromium, over 10,000 runs and over a run of 100,000 events.

A page is timed from the start of its navigation until its content has been laid out. Each try has
a new server, which has only just printed its URL, so nothing is cached.
"""

import statistics
import subprocess
import sys
import time

import psutil
from playwright.sync_api import Page, sync_playwright

from hmz_testkit.sealed import Sealed

RUNS, EVENTS, TRIES = 10_000, 100_000, 5
TARGET_SECONDS = 1.0
FLOW = """
from hmz.flows import *
class Agents(AgentCollection):
    agent: Agent
@flow(agents=Agents, envs=EnvCollection, params=FlowParams, resumable=True)
async def long(task, *, agents, envs, params, ctx):
    step = '[[tool: Read {"file_path": "long.py"}]]'
    session = await agents["agent"].spawn()
    await agents["agent"].run(f"{step * 3} [[say: Read **it**.]]", session=session)
"""


def timed(sealed: Sealed, page: Page, path: str, content: str) -> list[float]:
    """Return the seconds for a new server's first visit, its CPU for that, and a second visit."""
    page.goto("about:blank")
    command = ["hmz", "web", "--no-open"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=sealed.variables, text=True, **pipes) as server:
        try:
            url = server.stdout.readline().strip()
            url = url.replace("/?", f"{path}{'&' if '?' in path else '?'}")
            cpu_before = sum(psutil.Process(server.pid).cpu_times()[:2])
            first = visit(page, url, content)
            cpu = sum(psutil.Process(server.pid).cpu_times()[:2]) - cpu_before
            return [first, cpu, visit(page, url, content)]
        finally:
            server.terminate()


def visit(page: Page, url: str, content: str) -> float:
    start = time.perf_counter()
    page.goto(url)
    if not page.locator(content).last.bounding_box():
        sys.exit(f"the page does not show {content}")
    return time.perf_counter() - start


def measure(sealed: Sealed, page: Page, pages: dict[str, tuple[str, str]]) -> float:
    """Print each page's medians, and return the slowest time."""
    slowest = 0.0
    for name, (path, content) in pages.items():
        tries = [timed(sealed, page, path, content) for _ in range(TRIES)]
        first, cpu, second = map(statistics.median, zip(*tries, strict=True))
        print(f"{name}: first {first:.2f} s ({cpu:.2f} s of the server's CPU), then {second:.2f} s")
        slowest = max(slowest, first, second)
    return slowest


def lengthened(record: bytes) -> bytes:
    """Repeat a run's one round, each time as a later session, until it has `EVENTS` events."""
    lines = record.splitlines(keepends=True)
    start = next(n for n, line in enumerate(lines) if b'"session_opened"' in line)
    end = next(n for n, line in enumerate(lines) if b'"session_closed"' in line) + 1
    round, rounds = b"".join(lines[start:end]), range(1, EVENTS // (end - start) + 2)
    repeated = (round.replace(b'"session":1', b'"session":%d' % number) for number in rounds)
    return b"".join([*lines[:start], *repeated, *lines[end:]])


def main() -> None:
    with Sealed() as sealed, sync_playwright() as playwright:
        chromium = sealed.require("chromium")
        page = playwright.chromium.launch(executable_path=chromium, env=sealed.variables).new_page()
        (sealed.project / "long.py").write_text(FLOW)
        sealed.hmz("exec", "-f", "long.py", "-a", "fake", "Read it.")
        (record,) = sealed.hmz_home.glob("runs/*.jsonl")
        whole = record.read_bytes()

        for number in range(RUNS - 1):
            record.with_stem(f"{number:08d}").write_bytes(whole if number % 10 else whole[:-400])
        listings = {
            f"{RUNS} runs": ("/", "text=Page 1 of 200"),
            f"{RUNS} runs, searched": ("/?q=crashed", "text=Page 1 of 20"),
        }
        slowest = measure(sealed, page, listings)

        for copy in sealed.hmz_home.glob("runs/0*.jsonl"):
            copy.unlink()
        record.write_bytes(lengthened(whole))
        events = record.read_bytes().count(b"\n") - 1
        tabs = {
            f"{events} events, overview": ("/runs/last", ".chart"),
            f"{events} events, transcript": ("/runs/last/transcript", ".entry.run_ended"),
            f"{events} events, calls": ("/runs/last/calls", ".calls .session"),
        }
        slowest = max(slowest, measure(sealed, page, tabs))
    if slowest >= TARGET_SECONDS:
        sys.exit(f"the target is {TARGET_SECONDS} s")


if __name__ == "__main__":
    main()
