import json
from contextlib import suppress
from datetime import timedelta

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from hmz.config import _arguments as arguments
from hmz.flows import (
    AgentCollection,
    Budget,
    EnvCollection,
    FlowParams,
    FlowRefError,
    Graceful,
    InputError,
    flow,
)
from hmz.loading import Ref, parse_ref
from hmz.plugins import strip_control_codes, without_credentials
from hmz.sdk import read_budget

EFFORTS = ("low", "medium", "high")

words = st.from_regex(r"[a-z][a-z0-9_-]{0,7}", fullmatch=True)
maybe = st.just("") | words
models = st.from_regex(r"[a-z0-9.-]{1,6}(/[a-z0-9.-]{1,6})?(:[0-9]{1,3}b)?", fullmatch=True)
folders = st.lists(
    st.from_regex(r"[a-z@ é$][a-z.:]{0,4}", fullmatch=True), min_size=1, max_size=3
).map("/".join)
anything = st.text(st.sampled_from("ab.py:/@#~+=, \n-"), max_size=12) | st.text(max_size=12)


def marked(mark, part):
    return mark + part if part else ""


@given(words, maybe, st.just("") | models, st.sampled_from(("", *EFFORTS)))
def test_an_agent_comes_apart_as_it_was_put_together(cli, account, model, effort):
    agent = arguments.parse_agent(
        cli + marked("@", account) + marked("/", model) + marked(":", effort)
    )
    assert (agent.cli, agent.account) == (cli, account)
    assert arguments.model_and_effort(agent, EFFORTS) == (model, effort)


@pytest.mark.parametrize("text", ["c/m:hihg", "c/m:HIGH", "c/m:", "c:turbo", "c/m:max"])
def test_a_near_miss_of_an_effort_is_not_taken_for_the_model(text):
    with pytest.raises(InputError, match="not an effort"):
        arguments.model_and_effort(arguments.parse_agent(text), EFFORTS, others=["max"])


@given(
    words, st.sampled_from(["", "host", "me@host:22"]), st.sampled_from(["/", "./", "~/"]), folders
)
def test_an_environment_comes_apart_as_it_was_put_together(kind, where, start, folder):
    text = kind + marked("@", where) + "/" + (start + folder).removeprefix("/")
    assert arguments.parse_env(text) == (kind, where, start + folder)


@given(
    st.dictionaries(words, st.text(st.sampled_from('ab, "[]:'), max_size=8), min_size=1),
    st.booleans(),
)
def test_a_comma_splits_only_before_a_key(values, listed):
    parts = [f"{key}={value}" for key, value in values.items()]
    assert dict(arguments.pairs([",".join(parts)] if listed else parts)) == values


class Params(FlowParams):
    text: str = ""
    number: int = 0
    switch: bool = False
    items: list[str] = []  # noqa: RUF012 - pydantic copies it


@flow(agents=AgentCollection, envs=EnvCollection, params=Params)
async def typed(task, **_): ...


@given(
    st.builds(
        Params,
        text=st.text() | st.just("[1]"),
        number=st.integers(),
        switch=st.booleans(),
        items=st.lists(words),
    )
)
def test_a_param_is_read_as_its_fields_type_or_as_json(params):
    texts = {key: value if key == "text" else json.dumps(value) for key, value in params}
    assert arguments.read_params(typed, texts) == params


@given(words, maybe, maybe, st.booleans())
def test_a_name_comes_apart_as_it_was_put_together(name, place, inner, at):
    text = ("@" * at + f"{place}/" if place else "") + name + marked(":", inner)
    user_name = f"{place}/{name}" if place and not at else ""
    assert parse_ref(text) == Ref("name", name, inner, place, user_name=user_name)


@given(st.sampled_from(["git+https://h/a/b", "git+ssh://git@h:22/a.git"]), maybe, maybe, maybe)
def test_a_remote_ref_comes_apart_as_it_was_put_together(url, revision, folder, inner):
    location = url + marked("@feature/", revision)
    text = location + marked("#", folder + marked(":", inner))
    assert parse_ref(text) == Ref("remote", folder, inner, location=location)


@given(st.sampled_from(["./", "/", "~/", "../"]), folders, words)
def test_a_path_comes_apart_as_it_was_put_together(start, folder, inner):
    assume(not folder.endswith(":"))
    assert parse_ref(f"{start}{folder}:{inner}") == Ref("path", start + folder, inner)


@pytest.mark.parametrize(
    "text", ["", ":", "a:", "@a", "a/b/c", "a b", "git+file:///r#../up", "git+file:///r#/etc"]
)
def test_a_malformed_ref_is_refused(text):
    with pytest.raises(FlowRefError):
        parse_ref(text)


@given(anything)
def test_whatever_is_typed_is_read_or_refused_in_our_own_words(text):
    with suppress(FlowRefError):
        assert parse_ref(text).kind in ("sibling", "name", "path", "remote")
    for read in (arguments.parse_agent, arguments.parse_env, arguments.split_params):
        with suppress(InputError):
            assert read(text)
    for key in ("cost", "duration", "output_tokens"):
        with suppress(InputError):
            assert read_budget({key: text}).limit(key) >= 0


def test_a_budget_is_read_as_people_write_it():
    given = {"duration": "1h30m", "cost": "$2.5", "output_tokens": "2e3", "graceful.cost": "false"}
    assert read_budget(given) == Budget(
        duration=timedelta(minutes=90), cost=2.5, output_tokens=2000, graceful=Graceful(cost=False)
    )
    assert read_budget({"cost": "3"}, base=Budget(cost=1, output_tokens=5)) == Budget(
        cost=3, output_tokens=5
    )
    assert read_budget({"graceful": "no"}, default=Budget(cost=1)) == Budget(cost=1, graceful=False)


def test_text_loses_its_escapes_and_urls_their_secrets():
    assert strip_control_codes("\x1b[31ma\x1b]0;title\x07\x9b\r\u202e[bold]\tb\n") == "a[bold]\tb\n"
    assert without_credentials("git+https://me:p@ss@h/a@v1 ssh://git@h/a https://token@h") == (
        "git+https://h/a@v1 ssh://git@h/a https://h"
    )
