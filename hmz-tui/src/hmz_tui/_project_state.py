"""The prompt's saved state for one project: each flow's setup, and the input history."""

import hashlib
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel, ValidationError

_MAX_HISTORY_ENTRIES = 200
_MAX_ENTRY_LENGTH = 20_000


class Setup(BaseModel):
    """How to run a flow. Every value is text, as `-a`, `-e` and `-p` would take it."""

    agents: dict[str, str] = {}
    envs: dict[str, str] = {}
    params: dict[str, str] = {}
    budget: dict[str, str] = {}

    def has(self, key: str) -> bool:
        """Return True if the form key, such as `param.rounds`, has a value."""
        kind, _, name = key.partition(".")
        tables = {"env": self.envs, "param": self.params, "budget": self.budget}
        return name in tables.get(kind, self.agents)


class _StateFile(BaseModel):
    project: str
    flows: dict[str, Setup] = {}
    history: list[str] = []


class ProjectState:
    """Reads its file again before each change, since another prompt may share the project."""

    def __init__(self, state: Path, project: Path, warn: Callable[[str], None]) -> None:
        name = f"{project.name[:40]}-{hashlib.sha256(bytes(project)).hexdigest()[:12]}"
        self.file = state / "prompt" / f"{name}.json"
        self._state = _StateFile(project=ascii(str(project))[1:-1])
        self._warn = warn
        self._is_saving = True
        self._read()

    @property
    def history(self) -> list[str]:
        return self._state.history

    def setup(self, flow: str) -> Setup:
        return self._state.flows.get(flow, Setup()).model_copy(deep=True)

    def save_setup(self, flow: str, setup: Setup) -> None:
        with self._editing() as stored:
            stored.flows[flow] = setup

    def add_to_history(self, text: str) -> None:
        if len(text) <= _MAX_ENTRY_LENGTH:
            with self._editing() as stored:
                others = [entry for entry in stored.history if entry != text]
                stored.history = [*others, text][-_MAX_HISTORY_ENTRIES:]

    def _read(self) -> None:
        try:
            if self._is_saving:
                self._state = _StateFile.model_validate_json(self.file.read_bytes())
        except FileNotFoundError:
            pass
        except OSError as error:
            self._stop_saving(f"cannot be read ({error.strerror})")
        except ValidationError:
            self._stop_saving("is damaged: fix or delete it")

    @contextmanager
    def _editing(self) -> Iterator[_StateFile]:
        self._read()
        yield self._state
        if self._is_saving:
            try:
                self.file.parent.mkdir(parents=True, exist_ok=True)
                descriptor, temporary = tempfile.mkstemp(dir=self.file.parent)
                with open(descriptor, "w", encoding="utf-8") as file:
                    file.write(self._state.model_dump_json(indent=2))
                os.replace(temporary, self.file)
            except OSError as error:
                self._stop_saving(f"cannot be written ({error.strerror})")

    def _stop_saving(self, problem: str) -> None:
        self._is_saving = False
        self._warn(f"{self.file} {problem}. Choices made now will last only until you quit.")
