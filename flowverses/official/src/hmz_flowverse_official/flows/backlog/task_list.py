"""Reads a list of tasks: a Markdown checklist, a folder of `.md` files, or JSON from `gh`."""

import re
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import Protocol

from pydantic import BaseModel, TypeAdapter, ValidationError

from hmz.flows import EnvError, EnvFileNotFound, EnvPermissionDenied, InputError

from .checklist import boxes, is_in_open_block, marked_lines

_AFTER_LINE = re.compile(r"[\s>*_`+-]*(after)[\s*_]*:[\s*_]*(.*?)[\s*_`.]*", re.IGNORECASE)
_AFTER_IN_TITLE = re.compile(r"[\s,;]+[(\[]?(after: *#?\d[\d#, ]*)[)\]]?$", re.IGNORECASE)
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1f\x7f\u200b\ufeff]")
_JSON = re.compile(r"\s*(\{|\[\s*(\{|\"|\d|\]\s*$))")
_FRONT_MATTER = re.compile(r"---\n.*?\n---\n", re.DOTALL)


class Task(BaseModel):
    id: int
    title: str
    body: str = ""
    after: list[int] = []
    """The ids of the open tasks that it waits for."""


class Issue(BaseModel):
    number: int | None = None
    title: str
    body: str | None = None


class Folder(Protocol):
    async def read(self, path: str) -> bytes: ...
    async def exec(self, argv: Sequence[str]) -> tuple[int, str, str]: ...


async def read_tasks(given: str, *folders: Folder) -> list[Task]:
    """Return the open tasks of a list, or of the path of one in the first folder that has it.

    Raises:
        InputError: The list is missing, malformed or empty, or its tasks wait in a circle.
    """
    text, path = _clean(given), given.strip()
    if "\n" in path or _JSON.match(text) or boxes(text):
        return _checked(_parse(text), "the list")
    for folder in folders:
        with suppress(EnvFileNotFound):
            return _checked(await _read_path(folder, path), path)
    raise InputError(f"there is no file or folder {path!r}: give a task list, or its path")


async def _read_path(folder: Folder, path: str) -> list[Task]:
    try:
        text = await _read_text(folder, path)
        return _from_json(text) if path.lower().endswith(".json") else _parse(text)
    except (EnvFileNotFound, EnvPermissionDenied):
        raise
    except EnvError:
        status, listed, _ = await folder.exec(["ls", re.sub(r"^(?!/)", "./", path) + "/"])
        if status:
            raise EnvFileNotFound(path) from None
    names = [name for name in listed.split("\n") if name.lower().endswith(".md")]
    # Sort 2.md before 10.md.
    names.sort(key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name.lower()))
    return _from_files({name: await _read_text(folder, f"{path}/{name}") for name in names})


async def _read_text(folder: Folder, path: str) -> str:
    try:
        return _clean((await folder.read(path)).decode())
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 at byte {error.start}: save it as UTF-8") from None


def _clean(text: str) -> str:
    return re.sub(r"\r\n?", "\n", _INVISIBLE.sub("", text))


def _parse(text: str) -> list[Task]:
    return _from_json(text) if _JSON.match(text) else _from_checklist(text)


def _from_checklist(text: str) -> list[Task]:
    if is_in_open_block(text):
        raise InputError("the list has a ``` or <!-- that is never closed, and may hide tasks")
    numbered = dict(enumerate(boxes(text), 1))
    ids = {str(number): number for number in numbered}
    return [
        _task(number, box.title, textwrap.dedent("\n".join(box.lines)), ids)
        for number, box in numbered.items()
        if not box.is_ticked
    ]


def _from_files(files: Mapping[str, str]) -> list[Task]:
    """Number the tasks as the files are numbered, or else in order."""
    numbers = [int(found[0]) for name in files if (found := re.match(r"\d+", name))]
    if len(set(numbers)) < len(files):
        numbers = list(range(1, len(files) + 1))
    ids = {
        alias: number
        for number, name in zip(numbers, files, strict=True)
        for alias in (name, name[:-3], str(number))
    }
    tasks = []
    for number, (name, text) in zip(numbers, files.items(), strict=True):
        if not text.strip():
            raise InputError(f"{name} is empty: describe its task, or remove it")
        first, _, rest = text.strip().partition("\n")
        if _FRONT_MATTER.match(text) or _AFTER_LINE.fullmatch(first):
            named = re.search(r"^(?:title:|#+ )\s*[\"']?(.+?)[\"']?$", text, re.MULTILINE)
            first, rest = named[1] if named else name[:-3], text
        tasks.append(_task(number, re.sub(r"^#+\s+", "", first), rest, ids))
    return tasks


def _from_json(text: str) -> list[Task]:
    try:
        issues = TypeAdapter(list[Issue]).validate_json(text)
    except ValidationError as error:
        detail = error.errors()[0]
        place = ".".join(map(str, detail["loc"])) or "the list"
        raise InputError(
            f"{place}: {detail['msg']}. Give JSON as `gh issue list --json number,title,body` does"
        ) from None
    if len({issue.number is None for issue in issues}) > 1:
        raise InputError("only some tasks have a `number`: give one to each, or to none")
    return [
        _task(issue.number or position, _clean(issue.title), _clean(issue.body or ""), None)
        for position, issue in enumerate(issues, 1)
    ]


def _task(id: int, title: str, body: str, ids: Mapping[str, int] | None) -> Task:
    """Build a task. `ids` has what `after:` may name; None allows any number, a closed issue's."""
    lines = [line for line, is_quoted in marked_lines(body) if not is_quoted]
    if in_title := _AFTER_IN_TITLE.search(title):
        title, lines = title[: in_title.start()], [in_title[1], *lines]
    title = " ".join((title or body.strip().partition("\n")[0]).split())
    if not title:
        raise InputError(f"task {id} is empty: describe it, or remove it")
    after = [one for line in lines for one in _waits_for(id, line, ids)]
    return Task(id=id, title=title, body=body.strip("\n").rstrip(), after=after)


def _waits_for(id: int, line: str, ids: Mapping[str, int] | None) -> list[int]:
    if not (match := _AFTER_LINE.fullmatch(line)):
        return []
    words = re.findall(r"[^\s,;&#\[\]]+", re.sub(r"\(.*\)", "", match[2]))
    names = [
        str(int(word)) if word.isdecimal() else word
        for word in words
        if word.lower() not in ("and", "task", "tasks", "none", "-")
    ]
    if ids is None:
        return list(map(int, names)) if all(map(str.isdecimal, names)) else []
    if all(name in ids for name in names):
        return [ids[name] for name in names]
    # A line such as "After: the button is blue" is only prose.
    if names[0][0].isdecimal() or (match[1].islower() and len(names) == 1):
        raise InputError(
            f"task {id} has {line.strip()!r}, which names no task: "
            f"give numbers up to {max(ids.values())}, or reword the line"
        )
    return []


def _checked(tasks: list[Task], name: str) -> list[Task]:
    if not tasks:
        raise InputError(f"{name} has no open task: write each as `- [ ] Do this`")
    ids = Counter(task.id for task in tasks)
    if len(ids) < len(tasks):
        raise InputError(f"{name} has task {ids.most_common()[0][0]} twice: remove one")
    for task in tasks:
        task.after = sorted(ids.keys() & task.after)
    try:
        TopologicalSorter({task.id: task.after for task in tasks}).prepare()
    except CycleError as error:
        circle = " after ".join(map(str, reversed(error.args[1])))
        raise InputError(f"tasks wait in a circle, {circle}: remove an `after:`") from None
    return tasks
