"""Measure what the scripted model serves under a cap, and what the gateway adds to ten rounds.

Usage: HMZ_TEST_CLIS=.clis .venv/bin/python benchmarks/gateway.py [caps] [rounds]
"""

import statistics
import sys
import time
from pathlib import Path

from hmz.config import price
from hmz_testkit.conformance import tool
from hmz_testkit.sealed import Sealed

WORK = Path(__file__).with_name("work.py").absolute()
AGENTS = {
    "claude/claude-sonnet-5-5": tool(
        "Agent", description="help", prompt="Help.", subagent_type="general-purpose"
    ),
    "codex/gpt-5.5": tool("multi_agent_v1/spawn_agent", message="Help."),
}
"""Each with the step that starts a subagent."""
CAP, TRIES, TARGET_RATIO = 0.5, 21, 1.1
SPEND = "".join(
    f"[[input: 12000]] [[tokens: 5000]] [[sleep: 2]] [[bash: echo {step}]] " for step in range(12)
)


def run(sealed: Sealed, flow: str, agent: str, count: int, task: str, *options: str) -> int:
    line = ["exec", "-f", f"{WORK}:{flow}", "-a", agent, "-p", f"count={count}", *options, task]
    return sealed.hmz(*line, timeout=900).returncode


def served_under_cap(agent: str, turns: int, gateway: str) -> float:
    with Sealed() as sealed:
        sealed.model.default_script = SPEND
        limits = ("--max-cost", str(CAP), "--max-turns", str(turns))
        if run(sealed, "together", agent, turns, AGENTS[agent] + SPEND, gateway, *limits) != 3:
            sys.exit(f"{agent} did not spend its budget")
        # The model is still serving the requests that were abandoned.
        time.sleep(2.5)
        return sum(price({}, one) or 0 for one in sealed.model.served)


def seconds_for_ten_rounds(sealed: Sealed, agent: str, gateway: str) -> float:
    task = "[[bash: true]] [[say: done]]"
    start = time.perf_counter()
    if run(sealed, "rounds", agent, 10, task, gateway, "--max-cost", "10"):
        sys.exit(f"{agent} did not finish its rounds")
    return time.perf_counter() - start


def measure_caps() -> bool:
    is_met = True
    for agent in AGENTS:
        for turns in (1, 64):
            off, on = (served_under_cap(agent, turns, one) for one in ("--no-gateway", "--gateway"))
            print(f"{agent}, {turns} at once, cap ${CAP}: ${off:.3f} without, ${on:.3f} with")
            is_met &= on <= CAP
    return is_met


def measure_rounds() -> bool:
    is_met = True
    for agent in AGENTS:
        with Sealed() as sealed:
            pairs = [
                [
                    seconds_for_ten_rounds(sealed, agent, one)
                    for one in ("--no-gateway", "--gateway")
                ]
                for _ in range(TRIES)
            ]
        off, on = map(statistics.median, zip(*pairs, strict=True))
        print(f"{agent}, ten rounds: {off:.2f} s without, {on:.2f} s with, {on / off:.2f} times")
        is_met &= on / off <= TARGET_RATIO
    return is_met


if __name__ == "__main__":
    parts = {"caps": measure_caps, "rounds": measure_rounds}
    results = [parts[name]() for name in sys.argv[1:] or parts]
    sys.exit(0 if all(results) else "a target was missed")
