"""Driver tests: provider errors, and a CLI that misbehaves."""

import asyncio
import json

import pytest

from hmz.flows import (
    HarnessKilled,
    HarnessRefused,
    HarnessUnrecoverable,
    ModelUnavailable,
    PermissionRequestHookAgentMixin,
)
from hmz.plugins import events, limits
from hmz_testkit.conformance._harness import DriverHarness
from hmz_testkit.conformance._processes import Sleeper, eventually
from hmz_testkit.conformance._wiretap import TappedProcess


class FaultTests:
    async def test_a_lasting_failure_is_typed_and_never_an_answer(
        self, harness: DriverHarness
    ) -> None:
        """A permanent provider error raises its own type, and is not retried."""
        failures = {401: HarnessRefused, 404: ModelUnavailable, 400: HarnessUnrecoverable}
        text = "API Error: 401 Unauthorized. Rate limit reached."
        async with harness.running() as live:
            for status, failure in failures.items():
                said = harness.seen(events.Said)
                with pytest.raises(failure):
                    await live.turn(f"[[tokens: 33]] [[bash: true]] [[fail: {status}]]")
                assert harness.seen(events.Said) == said, "an error was reported as the agent's"
                # After each one, because the engine backs off once turns fail in a row.
                assert await live.turn(f"[[say: {text}]]") == text
            assert not harness.seen(events.Retrying)

    async def test_a_passing_failure_is_retried_in_the_same_conversation(
        self, harness: DriverHarness
    ) -> None:
        """A transient provider error is retried, and the history is kept."""
        async with harness.running(exact=False) as live:
            await live.turn(harness.cli.remember("beluga"))
            for fault in ("fail: 429 2", "fail: 500 2", "drop: 2"):
                answer = await live.turn(f"[[{fault}]] [[say: through]]")
                # A CLI may keep the partial reply and ask again, which appends the default "ok".
                assert answer == "through" or (fault, answer) == ("drop: 2", "throughok"), fault
                assert harness.model.was_told("beluga"), fault

    async def test_a_huge_prompt_like_an_option_arrives_whole_or_is_refused(
        self, harness: DriverHarness
    ) -> None:
        """A 2 MiB prompt that starts with `--help` is delivered intact, or raises an error."""
        prompt = "--help " + "tusk é\t'$x' " * (2 * limits.MIB // 13) + "end"
        async with harness.running(exact=False) as live:
            try:
                answer = await live.turn(prompt)
            except HarnessUnrecoverable as error:
                reason = str(error)
                assert reason, "the error has no message"
                assert "Argument list too long" not in reason
            else:
                arrived = harness.model.was_told(prompt)
                assert (answer, arrived) == ("ok", True)

    async def test_noise_a_huge_line_and_a_cli_that_never_exits_do_no_harm(
        self, harness: DriverHarness
    ) -> None:
        """The driver survives junk lines, a flooded stderr, a 20 MiB line and a hung CLI."""
        tap, huge = harness.wiretap(), "€" * (20 * limits.MIB // 3)
        noise = b"".join(
            line + b"\n"
            for line in (
                b"Update now! \xff{",
                b"",
                b"[1]",
                json.dumps(harness.cli.unknown_event).encode(),
            )
        )

        def tamper(process: TappedProcess, line: bytes) -> bytes:
            if b"NOISY" in line:
                process.stderr.put(b"warning: deprecated\n" * 400_000)
                process.never_exits = True
                return noise + line + noise
            return line.replace(b"HUGEHUGE", huge.encode()) if b"HUGEHUGE" in line else line

        tap.tamper = tamper
        async with harness.running() as live:
            assert await live.turn("[[say: NOISY]]") == "NOISY"
            # In a variable, so that a failure does not print 20 MiB.
            arrived_intact = await live.turn("[[repeat: 2]] [[say: HUGE]]") == huge
            assert arrived_intact
            assert await live.turn("[[say: next]]") == "next"
        stuck = [process for process in tap.processes if process.never_exits]
        assert stuck, "the answer never passed through the CLI's stdout"
        assert not set(stuck) & set(tap.abandoned), "the driver did not end its CLI"

    async def test_a_cli_killed_mid_turn_is_resumed_or_reported(
        self, harness: DriverHarness
    ) -> None:
        tap, sleeper = harness.wiretap(), Sleeper()
        prompt = f"[[bash: test -e killed || {sleeper.command}]] [[say: revived]]"
        async with harness.running(exact=False) as live:
            await live.turn(harness.cli.remember("beluga"))
            turn = asyncio.create_task(live.turn(prompt))
            await sleeper.started()
            (harness.project / "killed").touch()
            await asyncio.gather(*(process.real.end(grace=0) for process in tap.processes))
            harness.model.forget()
            if harness.declares("resumes"):
                assert await turn == "revived"
                assert harness.model.was_told("beluga")
            else:
                with pytest.raises(HarnessKilled):
                    await turn

    async def test_a_permission_request_after_the_answer_is_not_left_hanging(
        self, harness: DriverHarness
    ) -> None:
        """A permission request that arrives after the turn has ended is answered or reported."""
        harness.needs(PermissionRequestHookAgentMixin)
        tap = harness.wiretap()
        request: list[tuple[TappedProcess, bytes]] = []

        def capture(process: TappedProcess, line: bytes) -> bytes:
            if b"rm late" in line:
                request.append((process, line))
            return line

        async def stop_capturing(params: object) -> None:
            tap.tamper = lambda process, line: line

        tap.tamper = capture
        async with harness.running() as live:
            live.agent.on_permission_request(stop_capturing)
            await live.turn("[[bash: rm late]]")
            assert request, "the CLI asked for no permission"
            process = request[-1][0]
            before = process.stdin.sends, len(harness.seen(events.Notice))
            for sender, line in request:
                sender.stdout.put(line)
            await eventually(
                lambda: (
                    process.ended.is_set()
                    or (process.stdin.sends, len(harness.seen(events.Notice))) != before
                ),
                "the late request to be answered or reported",
                seconds=20,
            )
            assert await live.turn("[[say: next]]") == "next"
