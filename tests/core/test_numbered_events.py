"""`History.numbered`, which reads part of a record."""

import json

from hmz.plugins import events
from hmz.sdk import History


def test_events_are_read_by_kind_and_number_in_either_order(tmp_path):
    def line(event):
        return json.dumps(event.to_json(), separators=(",", ":")) + "\n"

    printed = [line(events.Printed(call=1, text=text)) for text in "abcd"]
    lines = ['{"format":1}\n', printed[0], line(events.Notice(text="other")), printed[1]]
    lines += ['{"type":"printed", damaged\n', printed[2], printed[3].rstrip()]
    history = History(tmp_path)
    history.path("run").write_text("".join(lines))

    def read(**options):
        return [(n, one.text) for n, one in history.numbered("run", events.Printed, **options)]

    assert history.ids() == ["run"]
    assert read() == [(1, "a"), (3, "b"), (5, "c")]
    assert read(after=1, before=5) == [(3, "b")]
    assert read(before=5, newest_first=True) == [(3, "b"), (1, "a")]
    assert read(after=9) == []
