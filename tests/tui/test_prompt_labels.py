"""The prompt's tree and status line, for labelled calls and for usage with no price."""

from hmz.plugins import events
from hmz_tui._scrollback import Scrollback
from hmz_tui._view import RunView


def test_labels_name_the_rows_and_a_cost_with_no_price_is_unknown():
    usage = {"cost": 0, "output_tokens": 0, "duration": 0}
    started = dict.fromkeys(("flow", "name", "origin", "task", "folder"), "outer")
    started |= {"agents": {}, "envs": {}, "params": {}, "budget": {}}
    tokens = {f"{kind}_tokens": 1 for kind in ("input", "output", "cache_read", "cache_write")}
    call = {"depth": 1, "key": "", "resumable": False}
    view = RunView(Scrollback())
    for event in (
        events.RunStarted(**started, usage=usage, resumed=False),
        events.CallStarted(call=1, parent=None, ref="f:outer", **call),
        events.CallStarted(call=2, parent=1, ref="f:inner", label="the\nparser", **call),
        events.SessionOpened(session=1, call=2, role="coder", agent="fake", label="try"),
        events.Spent(session=1, call=2, role="coder", model="m", cost=None, total=usage, **tokens),
    ):
        view.add(event)
    assert [(row.label, row.cost) for row in view.tree_rows()] == [
        ("outer", "unknown"),
        ("the parser", "unknown"),
        ("try: coder#1 fake", "unknown"),
    ]
    assert view.call_chain() == ["outer", "the parser"]
    assert "cost unknown" in view.spend()
