"""A provider that fails, and a CLI that misbehaves."""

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
from hmz_testkit.conformance._processes import Sleeper, eventually
from hmz_testkit.conformance._trial import Trial
from hmz_testkit.conformance._wiretap import TappedProcess


class Faults:
    async def test_a_lasting_failure_is_typed_and_never_an_answer(self, trial: Trial) -> None:
        failures = {401: HarnessRefused, 404: ModelUnavailable, 400: HarnessUnrecoverable}
        async with trial.running() as stage:
            for status, failure in failures.items():
                with pytest.raises(failure):
                    await stage.turn(f"[[tokens: 33]] [[bash: true]] [[fail: {status}]]")
            assert not trial.seen(events.Retrying)
            assert not trial.seen(events.Said), "an error was passed off as the agent's words"
            words = "API Error: 401 Unauthorized. Rate limit reached."
            assert await stage.turn(f"[[say: {words}]]") == words

    async def test_a_passing_failure_is_retried_in_the_same_conversation(
        self, trial: Trial
    ) -> None:
        async with trial.running(exact=False) as stage:
            await stage.turn(trial.cli.remember("beluga"))
            for fault in ("fail: 429 2", "fail: 500 2", "drop: 2"):
                answer = await stage.turn(f"[[{fault}]] [[say: through]]")
                # A CLI may keep what came before a drop and ask for the rest, which is "ok".
                assert answer == "through" or (fault, answer) == ("drop: 2", "throughok"), fault
                assert trial.model.was_told("beluga"), fault

    async def test_a_huge_prompt_like_an_option_arrives_whole_or_is_refused(
        self, trial: Trial
    ) -> None:
        prompt = "--help " + "tusk é\t'$x' " * (2 * limits.MIB // 13) + "end"
        async with trial.running(exact=False) as stage:
            try:
                answer = await stage.turn(prompt)
            except HarnessUnrecoverable as error:
                reason = str(error)
                assert reason, "the CLI's reason was lost"
                assert "Argument list too long" not in reason
            else:
                arrived = trial.model.was_told(prompt)
                assert (answer, arrived) == ("ok", True)

    async def test_noise_a_huge_line_and_a_cli_that_never_exits_do_no_harm(
        self, trial: Trial
    ) -> None:
        tap, huge = trial.wiretap(), "€" * (20 * limits.MIB // 3)
        noise = b"".join(
            line + b"\n"
            for line in (
                b"Update now! \xff{",
                b"",
                b"[1]",
                json.dumps(trial.cli.unknown_event).encode(),
            )
        )

        def tamper(process: TappedProcess, line: bytes) -> bytes:
            if b"NOISY" in line:
                process.stderr.put(b"warning: deprecated\n" * 400_000)
                process.never_exits = True
                return noise + line + noise
            return line.replace(b"HUGEHUGE", huge.encode()) if b"HUGEHUGE" in line else line

        tap.tamper = tamper
        async with trial.running() as stage:
            assert await stage.turn("[[say: NOISY]]") == "NOISY"
            is_whole = await stage.turn("[[repeat: 2]] [[say: HUGE]]") == huge
            assert is_whole
            assert await stage.turn("[[say: next]]") == "next"
        stuck = [process for process in tap.processes if process.never_exits]
        assert stuck, "the answer never passed through the CLI's stdout"
        assert not set(stuck) & set(tap.abandoned), "the driver did not end its CLI"

    async def test_a_cli_killed_mid_turn_is_resumed_or_reported(self, trial: Trial) -> None:
        tap, sleeper = trial.wiretap(), Sleeper()
        prompt = f"[[bash: test -e killed || {sleeper.command}]] [[say: revived]]"
        async with trial.running(exact=False) as stage:
            await stage.turn(trial.cli.remember("beluga"))
            turn = asyncio.create_task(stage.turn(prompt))
            await sleeper.started()
            (trial.project / "killed").touch()
            await asyncio.gather(*(process.real.end(grace=0) for process in tap.processes))
            trial.model.forget()
            if trial.declares("resumes"):
                assert await turn == "revived"
                assert trial.model.was_told("beluga")
            else:
                with pytest.raises(HarnessKilled):
                    await turn

    async def test_a_permission_request_after_the_answer_is_not_left_hanging(
        self, trial: Trial
    ) -> None:
        trial.needs(PermissionRequestHookAgentMixin)
        tap = trial.wiretap()
        request: list[tuple[TappedProcess, bytes]] = []

        def keep(process: TappedProcess, line: bytes) -> bytes:
            if b"rm late" in line:
                request.append((process, line))
            return line

        async def stop_keeping(params: object) -> None:
            tap.tamper = lambda process, line: line

        tap.tamper = keep
        async with trial.running() as stage:
            stage.agent.on_permission_request(stop_keeping)
            await stage.turn("[[bash: rm late]]")
            assert request, "the CLI asked for no permission"
            process = request[-1][0]
            before = process.stdin.sends, len(trial.seen(events.Notice))
            for sender, line in request:
                sender.stdout.put(line)
            await eventually(
                lambda: (
                    process.ended.is_set()
                    or (process.stdin.sends, len(trial.seen(events.Notice))) != before
                ),
                "the late request to be answered or reported",
                seconds=20,
            )
            assert await stage.turn("[[say: next]]") == "next"
