import gc
import tracemalloc

from hmz.plugins import events
from hmz_tui._scrollback import MAX_LINE_LENGTH, MAX_LINES, Scrollback
from hmz_tui._view import RunView

USAGE = dict.fromkeys(
    (
        "cost",
        "duration",
        "input_tokens",
        "output_tokens",
        "cache_read_tokens",
        "cache_write_tokens",
    ),
    0,
)


def turn(session):
    who = {"session": session, "role": "agent"}
    yield events.SessionOpened(**who, call=1, agent="fake")
    yield events.TurnStarted(**who, call=1, prompt="go")
    yield events.Saying(**who, delta="so")
    yield events.Said(**who, text=f"so {session:09}\n" * 3)
    yield events.TurnEnded(**who, status="done", error=None, model="", usage=USAGE, priced=True)
    yield events.SessionClosed(session=session)


def test_memory_does_not_grow_with_the_run():
    view = RunView(Scrollback())
    view.add(events.CallStarted(call=1, parent=None, ref="a:a", depth=1, key="", resumable=False))

    def held_after(sessions):
        for session in sessions:
            for event in turn(session):
                view.add(event)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        early, late = held_after(range(1, 2500)), held_after(range(2500, 5000))
    finally:
        tracemalloc.stop()
    assert late < early * 1.05
    assert len(view.scrollback.lines()) == MAX_LINES


def test_one_endless_message_is_bounded_too():
    view = RunView(Scrollback())
    for _ in range(1000):
        view.add(events.Saying(session=1, role="agent", delta="x" * 1000))
    assert len(view.drafts()[1]) < 10_000
    view.add(events.Said(session=1, role="agent", text="x" * 100_000))
    assert max(len(line.text) for line in view.scrollback.lines()) == MAX_LINE_LENGTH


async def test_agent_text_streams_and_stays_text(prompt):
    text = "[@click=app.quit]a[/] \x1b[2J\x1b]0;title\x07b\n> c"
    async with prompt() as user:
        view = user.app.controller.view
        view.add(events.TurnStarted(session=1, call=1, role="agent", prompt="go"))
        view.add(events.Saying(session=1, role="agent", delta=text))
        await user.sees("● [@click=app.quit]a[/] b\n  > c")
        view.add(events.Said(session=1, role="agent", text=f"{text}!"))
        await user.sees("● [@click=app.quit]a[/] b\n  > c!")
        assert user.screen.count("app.quit") == 1


async def test_no_sentence_is_in_a_colour_that_is_faint_on_white(prompt):
    async with prompt() as user:
        user.app.warn("a warning")
        user.app.flash("a flash")
        await user.send("[[ask: A question? | yes]]")
        await user.sees("a warning", "? A question?", "waits for you")
        colours = {
            segment.style.color.name
            for strip in user.app.screen._compositor.render_strips()
            for segment in strip
            if any(map(str.isalpha, segment.text)) and segment.style.color
        }
        assert colours == {"default", "color(5)"}


async def test_scrolling_back_holds_its_place_and_a_resize_rewraps(prompt):
    async with prompt() as user:
        write = user.app.scrollback.write
        write("\n".join(f"line {number}." for number in range(40)))
        await user.sees("line 39.")
        await user.press("pageup", "pageup", "pageup")
        write("word " * 14 + "end")
        await user.sees("✻ hmz in", "line 10.", "more below")
        await user.press("pagedown", "pagedown")
        await user.sees("word " * 14 + "end")
        await user.pilot.resize_terminal(40, 12)
        await user.sees("\n" + "word " * 6 + "end")
