"""Time `hmz runs list` over 10,000 recorded runs, one in ten of them crashed."""

import statistics
import sys
import time

from hmz_testkit.sealed import Sealed

RUNS = 10_000


def main() -> None:
    with Sealed() as sealed:
        sealed.hmz("exec", "-f", "ralph_loop", "-a", "fake", "-p", "budget.output_tokens=100", "go")
        (record,) = sealed.hmz_home.glob("runs/*.jsonl")
        whole = record.read_bytes()
        for number in range(RUNS - 1):
            record.with_stem(f"{number:08d}").write_bytes(whole if number % 10 else whole[:-400])
        for flags in ((), ("--json",)):
            times = []
            for _ in range(5):
                start = time.perf_counter()
                listed = sealed.hmz("runs", "list", *flags).stdout
                times.append(time.perf_counter() - start)
                if listed.count("crashed") != RUNS // 10:
                    sys.exit("the listing is wrong")
            print(" ".join(("hmz runs list", *flags)), f"{statistics.median(times):.2f} s")


if __name__ == "__main__":
    main()
