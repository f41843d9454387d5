"""What the pages show of recorded runs."""

import re
import time
from dataclasses import replace
from html.parser import HTMLParser

from hmz.plugins import events
from hmz_web._pages import runs
from hmz_web._reading import transcript
from hmz_web._reading.calls import read_calls

HTML = {"Accept": "text/html"}
HOSTILE = '"><script>alert(1)</script><img src=//127.0.0.1:1/x onerror=alert(1)> \udcff'


def said(text, session=1):
    return events.Said(session=session, role="agent", text=text)


def spent(cost, model="small", days_ago=0):
    return events.Spent(
        at=time.time() - days_ago * 86400,
        session=1,
        call=1,
        role="agent",
        model=model,
        cost=cost,
        input_tokens=5,
        output_tokens=7,
        cache_read_tokens=0,
        cache_write_tokens=0,
        total={"cost": cost or 0, "output_tokens": 7, "duration": 0.5},
    )


def words(response):
    assert response.status_code == 200, response.text
    return " ".join(re.sub(r"<[^>]*>", " ", response.text).split())


def elements(html):
    found = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(html)
    return found


def test_the_list_is_searched_filtered_and_paged(web, record, monkeypatch):
    monkeypatch.setattr(runs, "PAGE_SIZE", 2)
    assert "No runs yet" in words(web.get("/"))
    record(task="Paint the shed", cost=1.5)
    record(task="Fix the gate", result=False)
    record(task="Fix the roof", status="failed")

    def tasks(query):
        return re.findall(r"(?:Paint|Fix) the (\w+)", words(web.get(f"/?{query}")))

    assert tasks("") == ["roof", "gate"]
    assert tasks("page=2") == tasks("page=9") == ["shed"]
    assert tasks("q=GATE+fake") == tasks("status=did+not+pass") == ["gate"]
    assert "$1.50" in words(web.get("/?q=shed"))
    assert "No run matches" in words(web.get("/?q=walrus"))


def test_the_list_notices_a_changed_or_removed_record(web, record):
    first, second = record(task="first"), record(task="second")
    assert "Done 2" in words(web.get("/"))
    web.hmz.runs.path(first).unlink()
    web.hmz.runs.path(second).write_text("damaged\n")
    assert "All 1 Unreadable 1" in words(web.get("/"))
    assert "is damaged at line 1" in web.get(f"/runs/{second}", headers=HTML).text


def test_spend_is_added_by_day_and_by_model(web, record):
    assert "Nothing spent" in words(web.get("/spend/figures"))
    record(spent(1.0), spent(2.0, "large", days_ago=2), spent(40.0, days_ago=40))
    record(spent(0.25), spent(None, "unlisted", days_ago=10))
    shown = words(web.get("/spend/figures"))
    assert "Today $1.25 Last 7 days $3.25 Last 30 days ≥ $3.25" in shown
    assert "large 5 7 $2.00 small 10 14 $1.25 unlisted 5 7 unknown" in shown


def test_the_overview_has_the_report_and_the_budget(web, record):
    tasks = [{"title": "Add mean", "status": "merged", "cost": 0.5}]
    tasks.append({"title": "Add mode", "status": "failed", "reason": "the check is red"})
    artifact = events.ArtifactSet(name="tasks", value=tasks)
    run = record(spent(2.0), artifact, status="spent", cost=2.0, budget={"cost": 2})
    shown = words(web.get(f"/runs/{run}"))
    assert "Cost $2.00 of $2.00" in shown
    assert "1 of 2 passed merged Add mean $0.50 failed Add mode the check is red" in shown
    assert "Spend over time Budget $2.00" in shown
    assert f"hmz resume {run} -p budget.cost=4" in shown
    fields = {one.get("name"): one for _, one in elements(web.get(f"/runs/{run}/resume").text)}
    assert fields["budget.cost"]["value"] == "4"


def test_the_timeline_overlaps_parallel_turns_and_skips_the_time_between_resumptions(web, record):
    def turn(session, start, end):
        usage = {"cost": 0, "output_tokens": 0, "duration": end - start}
        ending = {"status": "done", "error": None, "model": "", "usage": usage, "priced": True}
        return [
            events.SessionOpened(at=start, session=session, call=1, role="agent", agent="fake"),
            events.TurnStarted(at=start, session=session, call=1, role="agent", prompt=""),
            events.TurnEnded(at=end, session=session, role="agent", **ending),
        ]

    _, started = next(web.hmz.runs.numbered(record(), events.RunStarted))
    resumed = replace(started, at=900, usage=started.usage | {"duration": 50})
    call = events.CallStarted(at=900, call=1, parent=None, ref="", depth=1, key="", resumable=True)
    both = sorted([*turn(2, 0, 50), *turn(3, 25, 50)], key=lambda event: event.at)
    run = record(*both, resumed, call, *turn(4, 900, 950), at=0)
    # Leave out the ending, which is dated today.
    path = web.hmz.runs.path(run)
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(lines[:-1]))

    rows = read_calls(web.hmz.runs, web.hmz.runs.get(run)).rows
    bars = {row.node.number: row.bars[0][:2] for row in rows if row.node.number > 1}
    assert bars == {2: (0, 50), 3: (25, 25), 4: (50, 50)}


def test_a_transcript_is_paged_both_ways_and_filtered(web, record, monkeypatch):
    monkeypatch.setattr(transcript, "PAGE_SIZE", 3)
    call = {"ref": "a:b", "key": "", "resumable": False}
    run = record(
        events.CallStarted(call=2, parent=1, depth=2, label="parser", **call),
        events.CallStarted(call=3, parent=2, depth=3, **call),
        events.SessionOpened(session=2, call=3, role="agent", agent="fake"),
        *(said(f"line{number}", session=1 + number % 2) for number in range(7, 13)),
    )

    def lines(query):
        return re.findall(r"line(\d+)", words(web.get(f"/runs/{run}/transcript?{query}")))

    assert lines("") == ["11", "12"]
    assert lines("before=11") == lines("after=7") == ["8", "9", "10"]
    assert lines("session=2") == lines("call=2") == ["7", "9", "11"]
    assert "parser · agent #2" in words(web.get(f"/runs/{run}/transcript"))


def test_the_stream_continues_after_the_last_event_seen(web, record):
    run = record(said("four"), said("five\n\nend\r\nevent: end"), said("six"))

    def ids(path, **headers):
        body = web.get(f"/runs/{run}/events{path}", headers=headers).text
        assert re.findall("^event: end$", body, re.MULTILINE) == ["event: end"]
        return re.findall(r"^id: (\d+)$", body, re.MULTILINE)

    assert ids("?after=3") == ["4", "5", "6", "7"]
    assert ids("?after=3", **{"Last-Event-ID": "5"}) == ["6", "7"]


def test_a_page_that_is_up_to_date_is_not_made_again(web, record):
    path = f"/runs/{record()}/calls"
    version = dict(elements(web.get(path).text))["body"]["data-version"]
    assert web.get(path, headers={"X-Hmz-Version": version}).status_code == 204
    assert web.get(path, headers={"X-Hmz-Version": "running-1"}).status_code == 200


def test_bad_addresses_are_explained(web, record):
    run = record()
    assert "No run is called" in web.get("/runs/walrus", headers=HTML).text
    expected = {"/runs/%00": 404, f"/runs/{'x' * 300}": 404, "/static/x": 404, "/?page=-1": 400}
    expected |= {f"/runs/{run}/transcript?after=x": 400, f"/runs/{run}/diff?branch=main": 404}
    assert {path: web.get(path).status_code for path in expected} == expected


def test_whatever_an_agent_wrote_stays_text(web, record):
    tool = {"session": 1, "role": HOSTILE, "id": HOSTILE}
    task = dict.fromkeys(("id", "title", "status", "reason", "branch", "diffstat"), HOSTILE)
    markdown = "**bold** ![a](http://127.0.0.1:1/a.png) [b](http://127.0.0.1:1/b) <http://c.test>"
    run = record(
        events.SessionOpened(session=2, call=1, role=HOSTILE, agent=HOSTILE, label=HOSTILE),
        said(f"{markdown}\n\n{HOSTILE}\n\n```html\n{HOSTILE}\n```\n\n|a|\n|-:|\n|b|"),
        said(f"```{HOSTILE}\n{HOSTILE}\n```"),
        events.ToolCalled(tool=HOSTILE, input={HOSTILE: HOSTILE, "n": [HOSTILE]}, **tool),
        events.ToolFinished(output=HOSTILE, failed=True, **tool),
        events.CommandStarted(call=1, id=1, command=HOSTILE, workdir=HOSTILE),
        events.CommandEnded(call=1, id=1, status=1, stdout=HOSTILE),
        events.Answered(call=1, role="human", prompt=HOSTILE, answer=HOSTILE),
        events.Printed(call=1, text=HOSTILE),
        events.Notice(text=HOSTILE, level="warning"),
        events.ArtifactSet(name="tasks", value=[task]),
        events.ArtifactSet(name=HOSTILE, value=HOSTILE),
        spent(1.0, model=HOSTILE),
        task=HOSTILE,
        name=HOSTILE,
        result=HOSTILE,
    )
    tabs = ("", "/transcript", "/calls", "/changes", "/events")
    for path in ("/", "/spend/figures", *(f"/runs/{run}{tab}" for tab in tabs)):
        response = web.get(path)
        assert "&lt;script&gt;" in response.text, path
        for tag, attributes in elements(response.text):
            assert not {"style", "onerror"} & set(attributes), path
            assert tag != "script" or attributes["src"].startswith("/static/"), path
            for name in {"src", "href", "action"} & set(attributes):
                assert re.match(r"#main$|/(?!/)", attributes[name]), path
    shown = web.get(f"/runs/{run}/transcript").text
    assert "<strong>bold</strong> [image: a] (http://127.0.0.1:1/a.png) b (http" in shown
