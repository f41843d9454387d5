import json

import pytest

from hmz.flows import InputError
from hmz.sdk import fakes
from hmz_flowverse_official.flows.backlog.task_list import read_tasks

LIST = """\
# Tonight

- [ ] First
  More.
  - [ ] A step
- [x] Done
  - [ ] Left over

## Later
```
- [ ] An example
```
<!--
- [ ] Put off
-->
- [x](https://example.com) is a link
- [ ] Third
  after: 1, 2
"""


class Folder:
    def __init__(self, files):
        self.read = fakes.FakeEnvDriver(files).read
        self.files = files

    async def exec(self, argv):
        folder = argv[1].removeprefix("./")
        names = [path.removeprefix(folder) for path in self.files if path.startswith(folder)]
        return int(not names), "\n".join(names), ""


async def read(given, files=None):
    tasks = await read_tasks(given, Folder({}), Folder(files or {}))
    return [(task.id, task.title, task.after) for task in tasks]


@pytest.mark.parametrize(
    "text",
    [
        LIST,
        "\ufeff" + LIST.replace("\n", "\r\n"),
        LIST.replace("\n", "\r"),
        LIST.replace("First", "\x1b[32mFirst\x1b[0m"),
        LIST.replace("  ", "\t"),
        LIST.replace(" ", "\xa0"),
        LIST.replace("\n", "  \n    "),
        LIST.replace("[ ]", "[]").replace("[x] ", "[X] "),
        LIST.replace("\n  after: 1, 2", "\nAfter: #1 and #2."),
        LIST.replace("after: 1, 2", "- **after:** task 1 (needs it)"),
        LIST.replace("\n  after: 1, 2", " (after: 1)"),
        *(
            LIST.replace("- [", f"{bullet}[")
            for bullet in ("* ", "+ ", "• ", "1. ", "2) ", "-", "")
        ),
        "## [ ] First\nMore.\n- [ ] A step\n## [x] Done\n## [ ] Third\n\nafter: 1\n",
    ],
)
async def test_a_checklist_is_read_however_it_was_typed(text):
    expected = [(1, "First", []), (3, "Third", [1])]
    assert await read(text) == await read("a list.md", {"a list.md": text}) == expected


async def test_a_body_is_what_is_indented_and_prose_or_code_in_it_names_no_task():
    body = "After: it is blue\n\n```\nafter: 9\n```"
    [task] = await read_tasks("- [ ] One\n  " + body.replace("\n", "\n  ") + "\n\nThe end.")
    assert (task.body, task.after) == (body, [])


async def test_a_folder_is_numbered_by_its_files_and_issues_by_their_numbers():
    files = {"t/10-b.md": "# Bee\nafter: 2-a", "t/2-a.md": "---\ntitle: Ay\n---\nText", "t/x": ""}
    assert await read("t", files) == [(2, "Ay", []), (10, "Bee", [2])]
    issues = [
        {"number": 7, "title": "Seven", "body": "after: #4, #3\r\n"},
        {"number": 4, "title": "Four", "body": None},
    ]
    assert await read(json.dumps(issues)) == [(7, "Seven", [4]), (4, "Four", [])]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("- [x] Done", "no open task"),
        ("[]", "no open task"),
        ("# Notes\n- no box", "no open task"),
        ("BACKLOG.md", "no file or folder 'BACKLOG.md'"),
        ("wide.md", "save it as UTF-8"),
        ("- [ ] A\n  after: 2\n- [ ] B\n  after: 1", "circle, . after . after ."),
        ("- [ ] A\n  after: 1", "circle, 1 after 1"),
        ("- [ ] A\n  after: 5", "task 1 has 'after: 5', which names no task"),
        ("- [ ] A\n- [ ]\n", "task 2 is empty"),
        ("- [ ] A\n  ```\n- [ ] B", "never closed"),
        ('[{"number": 2, "title": "A"}, {"title": "B"}]', "only some tasks have a `number`"),
        ('[{"number": 1}]', "0.title: Field required"),
        ('[{"number": 1, "title": "A"}, {"number": 1, "title": "B"}]', "task 1 twice"),
    ],
)
async def test_a_bad_list_is_refused(given, message):
    with pytest.raises(InputError, match=message):
        await read(given, {"wide.md": LIST.encode("utf-16")})
