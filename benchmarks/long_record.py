"""Time `hmz runs show` and `hmz resume` over a million events, and a list that grows in state."""

import os
import statistics
import subprocess
import sys

from hmz_testkit.sealed import Sealed

EVENTS, ROUNDS, ITEMS = 1_000_000, 1000, 2000
TARGET_SECONDS = 10
FLOW = f"""
from hmz.flows import *
class Agents(AgentCollection):
    agent: Agent
@flow(agents=Agents, envs=EnvCollection, params=FlowParams, resumable=True)
async def long(task, *, agents, envs, params, ctx):
    if task == "grow":
        ctx.state["seen"] = []
        for number in range({ITEMS}):
            ctx.state["seen"] += [f"{{number:0200}}"]
        return
    for number in range(0 if ctx.resumed else {ROUNDS}):
        await agents["agent"].run(task, session=await agents["agent"].spawn())
        ctx.state["round"] = number
    print("last round:", ctx.state["round"])
    raise FlowCancelled
"""


def timed(sealed: Sealed, arguments: str, expected: str) -> tuple[float, float]:
    """Run hmz into a file, and return its wall and CPU seconds. Exit if it prints wrongly."""
    with (sealed.home / "output").open("w+") as output:
        before = os.times()
        subprocess.run(
            ["hmz", *arguments.split()], cwd=sealed.project, env=sealed.variables, stdout=output
        )
        after = os.times()
        output.seek(0)
        if expected not in output.read():
            sys.exit(f"hmz {arguments} did not print {expected!r}")
    cpu = after.children_user + after.children_system
    return after.elapsed - before.elapsed, cpu - before.children_user - before.children_system


def main() -> None:
    with Sealed() as sealed:
        (sealed.project / "long.py").write_text(FLOW)
        wall, cpu = timed(sealed, "exec -f long.py -a fake grow", "finished")
        (record,) = sealed.hmz_home.glob("runs/*.jsonl")
        print(f"{ITEMS} appends: {wall:.1f} s, {cpu:.1f} s of CPU, {record.stat().st_size} bytes")
        record.unlink()

        timed(sealed, "exec -f long.py -a fake go", "last round")
        (record,) = sealed.hmz_home.glob("runs/*.jsonl")
        lines = record.read_bytes().splitlines(keepends=True)
        # Repeat the rounds, which lie between the start of the call and what it printed.
        start = next(n for n, line in enumerate(lines) if b'"session_opened"' in line)
        end = next(n for n, line in enumerate(lines) if b'"printed"' in line)
        rounds = lines[start:end] * -(-EVENTS // (end - start))
        record.write_bytes(b"".join([*lines[:start], *rounds, *lines[end:]]))

        slowest = 0.0
        for command in ("runs show", "resume"):
            times = [timed(sealed, command, f"last round: {ROUNDS - 1}") for _ in range(3)]
            wall, cpu = map(statistics.median, zip(*times, strict=True))
            print(f"hmz {command}, {len(rounds)} events: {wall:.1f} s, {cpu:.1f} s of CPU")
            slowest = max(slowest, wall)
    if slowest >= TARGET_SECONDS:
        sys.exit(f"the target is {TARGET_SECONDS} s")


if __name__ == "__main__":
    main()
