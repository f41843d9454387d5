"""A night's `backlog` on Claude Code, from a closed terminal to a review in the browser."""

import json
import os
import pty
import re
import subprocess

import pytest
from playwright.sync_api import expect

QUESTION = {
    "question": "Which greeting?",
    "header": "Greeting",
    "options": [{"label": one, "description": one} for one in ("Hello", "Howdy")],
    "multiSelect": False,
}
SCRIPT = (
    f"[[tool: AskUserQuestion {json.dumps({'questions': [QUESTION]})}]]"
    "[[bash: touch SCRATCH/working; until test -e SCRATCH/steered; do sleep 0.1; done]]"
    "[[say: I changed nothing.]]"
)
STEER = "[[bash: echo 'def greet(): return \"Howdy\"' > greet.py]] [[say: Wrote **greet.py**.]]"


def start_from_a_terminal_and_close_it(line):
    """Type `line` into a shell that has a terminal of its own, and return the run's id."""
    controller, terminal = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    with subprocess.Popen(["setsid", "--ctty", "bash", "--norc", "-i"], **streams):
        os.close(terminal)
        with open(controller, "r+b", buffering=0) as screen:
            screen.write(f"{line}; echo status=$?\n".encode())
            shown = ""
            while not re.search(r"status=\d", shown):
                shown += screen.read(4096).decode(errors="replace")
    assert "status=0" in shown, shown
    return re.search(r"\d{8}-\d{6}-\w+", shown)[0]


@pytest.mark.real("browser", "claude")
def test_a_detached_backlog_notifies_and_is_answered_steered_and_reviewed(
    sealed, web, command, browser, wait_until
):
    sealed.require("claude")
    inbox, scratch = sealed.root / "inbox", sealed.root / "tmp"
    sealed.model.default_script = SCRIPT.replace("SCRATCH", str(scratch))
    inbox.touch()
    (sealed.hmz_home / "config.toml").write_text(f'[plugins.notify]\ncommand = "cat >> {inbox}"\n')
    (sealed.project / "BACKLOG.md").write_text("- [ ] Add a greeting\n")
    run = start_from_a_terminal_and_close_it(
        "hmz exec --detach -f backlog -a coder=claude -p check=true --max-cost 5 BACKLOG.md"
    )
    wait_until(lambda: "Which greeting?" in inbox.read_text())

    browser.goto(command("--no-open").stdout.readline())
    expect(browser.locator(".runs tbody tr")).to_contain_text("Which greeting?")
    browser.get_by_role("link", name="backlog").click()
    browser.get_by_role("link", name="Transcript").click()
    browser.get_by_role("button", name="Howdy").click()
    wait_until((scratch / "working").exists)
    assert sealed.model.agent_requests[-1].mentions('"Which greeting?"="Howdy"')

    browser.get_by_label("Steer the agent").fill(STEER)
    browser.get_by_role("button", name="Steer").click()
    expect(browser.get_by_label("Steer the agent")).to_have_value("")
    (scratch / "steered").touch()
    expect(browser.locator(".said strong")).to_have_text("greet.py")
    expect(browser.locator("h1 .badge")).to_have_text("done")

    browser.get_by_role("link", name="Overview").click()
    expect(browser.locator(".tasks .badge")).to_have_text("merged")
    browser.get_by_role("link", name="1 file, +1 -0").click()
    expect(browser.locator(".diff .added")).to_contain_text('def greet(): return "Howdy"')
    wait_until(lambda: "finished" in inbox.read_text())
    assert run in inbox.read_text()
