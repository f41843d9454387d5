"""Time `backlog` on the `fake` CLI at two sizes. Exits 1 unless the time grows linearly."""

import statistics
import sys
import time

from hmz_testkit.sealed import Sealed

SMALL, LARGE, TRIES = 10, 100, 3
# Linear growth, with room for noise.
MOST_GROWTH = 1.2 * LARGE / SMALL


def seconds_for(count: int) -> float:
    tasks = "".join(
        f"- [ ] Task {number}\n  [[bash: touch task-{number}]]\n" for number in range(count)
    )
    with Sealed() as sealed:
        options = ("-f", "backlog", "-a", "coder=fake", "-p", "check=true,into=merged")
        start = time.perf_counter()
        done = sealed.hmz("exec", *options, "--", tasks, timeout=900)
        seconds = time.perf_counter() - start
        merged = sealed.run("git", "ls-tree", "--name-only", "merged").stdout.count("task-")
    if done.returncode != 0 or merged != count:
        sys.exit(f"{merged} of {count} tasks were merged: {done.stderr}")
    return seconds


if __name__ == "__main__":
    pairs = [(seconds_for(SMALL), seconds_for(LARGE)) for _ in range(TRIES)]
    small, large = map(statistics.median, zip(*pairs, strict=True))
    print(f"{SMALL} tasks: {small:.2f} s; {LARGE} tasks: {large:.2f} s, {large / small:.1f} times")
    sys.exit(0 if large / small <= MOST_GROWTH else "the time grows faster than the backlog")
