import subprocess
import sys
from dataclasses import replace

import pytest
from textual import events as keys

from hmz.plugins import events
from hmz.sdk import Hmz


async def test_a_chat_keeps_its_session_and_is_opened_with_last_times_agent(prompt):
    async with prompt("fake/tiny") as user:
        await user.send("[[remember: [bold]walnut]]")
        await user.sees("chat waits for you", "of $10.00")
        await user.press("enter")
        await user.send("[[recall:]]")
        await user.sees("● [bold]walnut")
    async with prompt(None) as user:
        await user.sees("chat with fake/tiny")
        await user.press("up", "up")
        assert user.typed == "[[remember: [bold]walnut]]"
        await user.press("down", "down")
        assert user.typed == ""


@pytest.mark.slow
async def test_with_no_cli_it_says_what_to_install_and_runs_the_demo(prompt):
    async with prompt(None) as user:
        await user.sees("No agent CLI was found", Hmz().plugins.drivers["claude"].install, "/demo")
        await user.send("hello")
        await user.until(lambda: user.typed == "hello")
        await user.send("/demo")
        await user.sees(
            "To run them on a real agent", "To run a flow from this prompt, type: $until"
        )
        await user.send("/afk")
        await user.sees("You are away")


async def test_a_cli_on_path_is_found(prompt, programs):
    (programs / "codex").touch(0o755)
    async with prompt(None) as user:
        await user.sees("chat with codex")


async def test_an_agents_option_is_an_answer_even_if_it_looks_like_a_command(prompt):
    async with prompt() as user:
        await user.send("[[ask: Which one? | red | /exit]] [[recall:]]")
        await user.sees("? Which one?", "> red")
        await user.press("down", "enter")
        await user.sees("● /exit", "chat waits for you")


async def test_typing_steers_the_turn_and_ctrl_c_twice_stops_the_run(prompt):
    async with prompt() as user:
        await user.send("[[bash: until [ -e go ]; do sleep 0.1; done]] [[say: straight]]")
        await user.sees("● Bash(")
        await user.send("[[say: turned]]")
        await user.sees("was steered")
        (Hmz().folder / "go").touch()
        await user.sees("● turned", "waits for you")
        await user.press("ctrl+c")
        assert not user.app.controller.running.is_stopping
        await user.press("ctrl+c")
        await user.sees_the_end("chat was stopped")


async def test_esc_interrupts_a_chat_and_the_next_message_carries_it_on(prompt, sealed):
    async with prompt() as user:
        await user.send("[[remember: walnut]]")
        await user.sees("waits for you")
        await user.press("escape")
        assert not user.app.controller.running.is_stopping
        await user.send("[[bash: echo >> begun; sleep 600]]")
        await user.until((sealed.project / "begun").exists)
        await user.press("escape")
        await user.send("[[recall:]]")
        await user.sees("● walnut", "waits for you")
        assert (sealed.project / "begun").read_text() == "\n"
        assert "└ agent" not in user.screen
        assert len(list(Hmz().runs)) == 1

        await user.send("/stop")
        await user.sees_the_end("type to continue this chat")
        await user.send("/new")
        await user.send("[[say: afresh]]")
        await user.sees("● afresh")
        assert len(list(Hmz().runs)) == 2


async def test_a_question_mark_and_model_do_what_they_do_in_the_agent_clis(prompt):
    async with prompt() as user:
        await user.send("?")
        await user.sees("/flow  ", "/afk", "ctrl+c twice")
        await user.send("/model")
        await user.sees("chat · Talk with", "> agent")


async def test_a_cli_that_cannot_be_steered_says_so_and_the_text_is_kept(prompt):
    plugins = Hmz().plugins
    plugins.drivers["fake"] = replace(plugins.drivers["fake"], mixins=())
    async with prompt(plugins=plugins) as user:
        await user.send("[[sleep: 600]] [[say: late]]")
        await user.sees("is working")
        await user.send("go left")
        await user.sees("fake cannot be steered", "> go left")


@pytest.mark.parametrize("lines", [3, 5000])
async def test_a_paste_is_sent_whole_and_only_on_enter(prompt, write_flow, lines):
    write_flow("quiet", "pass")
    pasted = [f"line {number}" for number in range(lines)]
    async with prompt() as user:
        user.app.post_message(keys.Paste("$quiet " + "\r".join(pasted)))
        await user.sees("line 2" if lines == 3 else "[paste 1: 5000 lines]")
        assert not list(Hmz().runs)
        await user.press("enter")
        await user.sees_the_end("quiet finished")
    started = next(Hmz().runs.events("last"))
    assert isinstance(started, events.RunStarted)
    assert started.task == "\n".join(pasted)


async def test_commands_and_flows_are_completed_and_mistakes_explained(prompt):
    async with prompt() as user:
        await user.press("/", "h", "enter")
        await user.sees("/afk", "ctrl+c twice")
        await user.press("$", "r", "l")
        await user.sees("$rlar")
        await user.press("tab")
        assert user.typed == "$rlar "
        await user.send("/flwo")
        await user.sees("did you mean /flow?")
        await user.send("$rlra fix it")
        await user.sees("did you mean", "rlar", "> $rlra fix it")


async def test_damaged_memory_is_reported_and_left_alone(prompt):
    async with prompt() as user:
        await user.send("/afk")
        await user.sees("away")
        file = user.app.controller.state.file
    file.write_text("{")
    async with prompt() as user:
        await user.send("/afk")
        await user.sees("is damaged", "away")
    assert file.read_text() == "{"


def test_without_a_terminal_it_refuses_before_importing_textual(sealed):
    command = [sys.executable, "-X", "importtime", "-m", "hmz", "-a", "fake"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 2
    assert "needs a terminal" in done.stderr
    assert "textual" not in done.stderr


async def test_keys_that_arrive_together_keep_their_order(prompt):
    async with prompt() as user:
        for key in ("/", "h", "tab", "a", "backspace", "b", "ctrl+j", "c"):
            user.app.post_message(keys.Key(key, key if len(key) == 1 else None))
        await user.until(lambda: user.typed == "/help b\nc")


async def test_a_frame_that_falls_due_while_it_closes_is_not_drawn(prompt):
    async with prompt() as user:
        await user.sees("hmz in")
    user.app._update_screen()
    assert user.app.screen_stack == []
