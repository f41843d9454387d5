"""What the prompt remembers of one project: each flow's setup, and what was typed."""

import hashlib
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel, ValidationError

_MOST_ENTRIES = 200
_LONGEST_ENTRY = 20_000


class Setup(BaseModel):
    """How to run a flow. Every value is text, as `-a`, `-e` and `-p` would take it."""

    agents: dict[str, str] = {}
    envs: dict[str, str] = {}
    params: dict[str, str] = {}
    budget: dict[str, str] = {}

    def has(self, key: str) -> bool:
        """Whether a form's key, such as `param.rounds`, is set."""
        kind, _, name = key.partition(".")
        tables = {"env": self.envs, "param": self.params, "budget": self.budget}
        return name in tables.get(kind, self.agents)


class _Kept(BaseModel):
    project: str
    flows: dict[str, Setup] = {}
    history: list[str] = []


class Memory:
    """Read afresh for each change, since another prompt may be open in the same project."""

    def __init__(self, state: Path, project: Path, warn: Callable[[str], None]) -> None:
        name = f"{project.name[:40]}-{hashlib.sha256(bytes(project)).hexdigest()[:12]}"
        self.file = state / "prompt" / f"{name}.json"
        self._kept = _Kept(project=ascii(str(project))[1:-1])
        self._warn = warn
        self._is_saving = True
        self._read()

    @property
    def history(self) -> list[str]:
        return self._kept.history

    def setup(self, flow: str) -> Setup:
        return self._kept.flows.get(flow, Setup()).model_copy(deep=True)

    def keep_setup(self, flow: str, setup: Setup) -> None:
        with self._changing() as kept:
            kept.flows[flow] = setup

    def keep_typed(self, text: str) -> None:
        if len(text) <= _LONGEST_ENTRY:
            with self._changing() as kept:
                others = [entry for entry in kept.history if entry != text]
                kept.history = [*others, text][-_MOST_ENTRIES:]

    def _read(self) -> None:
        try:
            if self._is_saving:
                self._kept = _Kept.model_validate_json(self.file.read_bytes())
        except FileNotFoundError:
            pass
        except OSError as error:
            self._give_up(f"cannot be read ({error.strerror})")
        except ValidationError:
            self._give_up("is damaged: mend or delete it")

    @contextmanager
    def _changing(self) -> Iterator[_Kept]:
        self._read()
        yield self._kept
        if self._is_saving:
            try:
                self.file.parent.mkdir(parents=True, exist_ok=True)
                descriptor, draft = tempfile.mkstemp(dir=self.file.parent)
                with open(descriptor, "w", encoding="utf-8") as file:
                    file.write(self._kept.model_dump_json(indent=2))
                os.replace(draft, self.file)
            except OSError as error:
                self._give_up(f"cannot be written ({error.strerror})")

    def _give_up(self, problem: str) -> None:
        self._is_saving = False
        self._warn(f"{self.file} {problem}. Choices made now will last only until you quit.")
