"""`RunControl`, on a run in this process."""

import asyncio

import pytest

from hmz.flows import FlowCancelled, InputError, Outworlder
from hmz.plugins import events
from hmz.sdk import Hmz, Settings


class SlowPerson:
    away = False

    def __init__(self):
        self.reply = asyncio.get_running_loop().create_future()

    async def ask(self, question):
        return await self.reply


@pytest.fixture
def asking(define):
    @define(agents={"human": Outworlder})
    async def asking(human):
        return await human.run("Merge it?", session=await human.spawn())

    return asking


@pytest.fixture
async def start(project):
    """Start a run, and return it with its task and controls once it has emitted `until`."""
    tasks = []

    async def start(flow, until, task="go", agents=None, **options):
        seen = asyncio.Event()
        observers = [lambda event: until(event) and seen.set()]
        run = Hmz().run(flow, task, agents, observers=observers, **options)
        tasks.append(asyncio.ensure_future(run))
        await seen.wait()
        return run, tasks[-1], Hmz().control(run.id)

    yield start
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def is_asked(event):
    return isinstance(event, events.Asked)


@pytest.mark.parametrize("home", ["short", "deep/" * 40])
async def test_another_answer_withdraws_the_persons_question(
    start, asking, project, monkeypatch, home
):
    monkeypatch.setenv("HMZ_HOME", str(project / home))
    person = SlowPerson()
    _, ended, control = await start(asking, is_asked, person=person)
    assert await control.answer("yes") == 1
    assert await ended == "yes"
    assert person.reply.cancelled()


async def test_following_goes_on_from_any_number(start, asking):
    _, ended, control = await start(asking, is_asked, person=SlowPerson())
    followed = []
    async for number, event in control.follow():
        followed.append((number, event))
        if is_asked(event):
            await control.answer("yes")
    await ended
    assert [number for number, _ in followed] == list(range(1, len(followed) + 1))
    assert followed[-1][1].exit_status == 0
    for after in (3, len(followed)):
        assert [one async for one in control.follow(after)] == followed[after:]


async def test_a_question_keeps_waiting_if_its_run_is_detached_meanwhile(start, asking):
    person = SlowPerson()
    run, ended, control = await start(asking, is_asked, person=person)
    run.detach()
    person.reply.set_result(None)
    await control.answer("later")
    assert await ended == "later"
    detached = list(Hmz().runs.select(run.id, events.Detached))
    assert [event.ceiling for event in detached] == [20]


async def test_stopping_closes_the_question(start, asking):
    run, ended, control = await start(asking, is_asked, person=SlowPerson())
    await control.stop()
    with pytest.raises(FlowCancelled):
        await ended
    [closed] = Hmz().runs.select(run.id, events.QuestionClosed)
    assert not closed.answered


async def test_an_agents_question_is_answered_by_an_options_number(start):
    task = "[[ask: Which? | red | blue]] [[recall:]]"
    run, _, control = await start("chat", is_asked, task, ["fake"], person=SlowPerson())
    assert Hmz().runs.get(run.id).questions[0]["options"] == ["red", "blue"]
    await control.answer("2")
    said = (event.text async for _, event in control.follow() if isinstance(event, events.Said))
    assert await anext(said) == "blue"


async def test_steering_names_the_sessions_to_choose_from(start, define):
    @define
    async def two(agent):
        sessions = [await agent.spawn(label=label) for label in ("left", "right")]
        await asyncio.gather(*(agent.run("[[sleep: 600]]", session=one) for one in sessions))

    def is_second_turn(event):
        return isinstance(event, events.TurnStarted) and event.session == 2

    run, _, control = await start(two, is_second_turn, agents=["fake"])
    with pytest.raises(InputError, match=r"name one of 1 \(left\), 2 \(right\)"):
        await control.steer("faster")
    with pytest.raises(InputError, match="the text is empty"):
        await control.steer(" ", 2)
    assert await control.steer("faster", 2) == 2
    [prompted] = Hmz().runs.select(run.id, events.Prompted)
    assert (prompted.session, prompted.text) == (2, "faster")


async def test_settings_that_another_process_would_not_have_are_refused(project):
    with pytest.raises(InputError, match="without `settings`"):
        await Hmz(settings=Settings(max_cost=1)).start_detached("chat", "go", ["fake"])
