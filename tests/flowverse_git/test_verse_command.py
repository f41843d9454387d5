import json
import shutil

import pytest

from hmz.flows import FlowNotFound
from hmz.sdk import Hmz


def test_a_flowverse_is_pinned_until_updated(verse, run, origin):
    assert "code that will run" in verse("add", "team", "../served/verse.git")
    assert json.loads(verse("list", "--json")) == [
        {
            "name": "team",
            "url": origin.url,
            "rev": "",
            "commit": origin.second,
            "flows": ["relay", "say"],
        }
    ]
    third = origin.publish("three")
    assert run("@team/relay", "say") == "two"
    assert third[:12] in verse("update")
    assert third[:12] in verse()
    assert run("say") == "three"
    verse("remove", "team")
    with pytest.raises(FlowNotFound):
        run("say")


def test_a_resumed_run_keeps_the_commit_that_it_began_with(verse, run, sealed, origin):
    verse("add", "team", origin.url)
    (sealed.project / "broken").touch()
    with pytest.raises(LookupError):
        run("@team/relay", "say")
    (sealed.project / "broken").unlink()
    origin.publish("three")
    verse("update", "team")
    assert Hmz().run("@team/relay", "say", resume=True).run() == "two"


def test_a_cleared_cache_is_fixed_as_the_warning_says(verse, run, origin):
    verse("add", "team", origin.url)
    origin.publish("three")
    shutil.rmtree(Hmz().folders.cache)
    with pytest.raises(FlowNotFound):
        run("@team/say")
    verse(*run.warnings[0].split("`")[1].split()[2:])
    assert run("@team/say") == "two"


def test_one_broken_flowverse_does_not_stop_the_others(verse, run, origin):
    verse("add", "team", origin.url)
    (Hmz().folders.config / "verses/bad.json").write_text("[]")
    origin.publish("three")
    assert "hmz verse remove bad" in verse("update", status=2)
    assert run("say") == "three"
    verse("remove", "bad")


def test_bad_input_is_refused_and_changes_nothing(verse, sealed, origin):
    verse("add", "team", f"git+{origin.url}@v1")
    before = verse("list", "--json")
    for arguments, cause in [
        (("add", "team", origin.url), "is already added"),
        (("add", "official", origin.url), "is already in use"),
        (("add", "../x", origin.url), "is not a valid name"),
        (("add", "x", str(sealed.project)), "needs a flows/ folder"),
        (("add", "x", "./nowhere"), "no git repository"),
        (("add", "x", f"{origin.url}#say"), "whole repository"),
        (("remove", "teem"), "did you mean 'team'"),
        (("update", "../config"), "no added flowverse"),
        (("update", "team", "--to", "v2"), "try @"),
    ]:
        assert cause in verse(*arguments, status=2)
    assert verse("list", "--json") == before
