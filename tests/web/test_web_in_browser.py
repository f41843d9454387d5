"""The page in Chromium, over real detached runs on the fake CLI."""

import pytest
from playwright.sync_api import expect

from hmz.plugins import events

pytestmark = pytest.mark.real("browser")


def tab_to(page, locator):
    for _ in range(60):
        if locator.evaluate("element => element === document.activeElement"):
            return
        page.keyboard.press("Tab")
    pytest.fail(f"Tab does not reach {locator}")


def test_a_run_is_started_and_its_form_answered_with_the_keyboard_alone(web, detach, browser):
    def enter(locator, text=None):
        tab_to(browser, locator)
        browser.keyboard.type(text) if text else browser.keyboard.press("Enter")

    browser.goto(web.url())
    enter(browser.get_by_role("link", name="Start a run"))
    enter(browser.get_by_role("link", name="asking"))
    enter(browser.get_by_label("Task"), "form")
    enter(browser.locator("[name='agent.agent']"), "fake")
    enter(browser.get_by_role("button", name="Start the run"))

    enter(browser.get_by_label("Merge"), "Yes")
    enter(browser.get_by_label("Reviewers"), "0")
    browser.keyboard.press("Enter")
    expect(browser.locator(".question .form-error")).to_contain_text("greater than or equal to 1")
    browser.keyboard.press("ArrowUp")
    browser.keyboard.press("Enter")
    expect(browser.locator("h1 .badge")).to_have_text("done")
    expect(browser.locator(".question")).to_have_count(0)
    assert web.hmz.runs.get("last").result == {"merge": True, "into": "main", "reviewers": 1}


def test_reconnecting_loses_and_repeats_nothing_and_keeps_a_draft(web, detach, browser, sealed):
    run = detach("count")
    web.wait_for(run, lambda run: run.questions)
    browser.goto(web.url(f"/runs/{run}/transcript"))
    lines, draft = browser.locator(".printed .body"), browser.get_by_label("Steer the agent")
    first = int(lines.first.inner_text().split()[1])
    draft.fill("half a thought")
    browser.get_by_label("Your answer").fill("yes")
    browser.keyboard.press("Control+Enter")
    expect(lines.last).to_have_text("line 400")

    web.stop()
    expect(browser.locator("#connection")).to_contain_text("Cannot reach hmz web")
    web.wait_for(run, lambda run: [one["id"] for one in run.questions] == [2])
    assert sealed.hmz("runs", "answer", run, "yes").returncode == 0
    web.start()

    expect(lines.last).to_have_text("line 600")
    expect(browser.locator("#connection")).to_be_hidden()
    assert lines.all_inner_texts() == [f"line {number}" for number in range(first, 601)]
    expect(draft).to_have_value("half a thought")


def test_a_spent_run_is_resumed_with_a_larger_budget_and_stopped(web, detach, browser, sealed):
    run = detach("loop", "-p", "budget.output_tokens=10")
    browser.goto(web.url())
    expect(browser.locator(".runs .badge")).to_have_text("budget spent")
    browser.get_by_role("link", name="asking").click()
    browser.get_by_role("link", name="Resume").click()
    expect(browser.get_by_label("Output tokens", exact=True)).to_have_value("20")
    browser.get_by_label("Output tokens", exact=True).fill("100000")
    browser.get_by_role("button", name="Resume").click()

    expect(browser.locator("#transcript")).to_contain_text("Resumed asking")
    browser.once("dialog", lambda dialog: dialog.accept())
    browser.get_by_role("button", name="Stop").click()
    expect(browser.locator("h1 .badge")).to_have_text("stopped")
    expect(browser.get_by_label("Steer the agent")).to_be_hidden()
    assert web.hmz.runs.get(run).status == "stopped"

    browser.reload()
    assert sealed.hmz("resume", "--detach", run).returncode == 0
    expect(browser.locator(".run_started")).to_have_count(3)
    expect(browser.get_by_label("Steer the agent")).to_be_visible()


def test_every_page_fits_a_phone_and_loads_only_its_own_files(web, record, browser):
    long = "W" * 300 + ' <img src="http://127.0.0.1:1/a"> ![b](http://127.0.0.1:1/b)'
    tool = {"session": 2, "role": "agent", "id": "1"}
    task = {"title": long, "status": "failed", "reason": long, "branch": long, "diffstat": "1"}
    run = record(
        events.SessionOpened(session=2, call=1, role="agent", agent=long, label=long),
        events.Said(session=2, role="agent", text=f"{long}\n\n|{long}|b|\n|-:|-|\n|1|2|"),
        events.ToolCalled(tool=long, input={"command": long}, **tool),
        events.ToolFinished(output=long, failed=True, **tool),
        events.ArtifactSet(name="tasks", value=[task]),
        task=long,
        name=long,
        status="stopped",
        params={long: long},
    )
    requested = []
    browser.on("request", lambda request: requested.append(request.url))
    browser.set_viewport_size({"width": 360, "height": 740})
    tabs = ("", "/transcript", "/calls", "/changes", "/resume")
    others = ("/", "/spend", "/new", "/new/setup?flow=backlog", "/nothing")
    for path in (*others, *(f"/runs/{run}{tab}" for tab in tabs)):
        browser.goto(web.url(path))
        expect(browser.locator("[aria-busy]")).to_have_count(0)
        assert browser.evaluate("document.documentElement.scrollWidth") <= 360, path
    assert [url for url in requested if not url.startswith(f"{web.origin}/")] == []
