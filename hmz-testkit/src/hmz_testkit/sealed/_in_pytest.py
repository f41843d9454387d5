"""`Sealed` for a test: it also replaces this process's own environment and working folder."""

import os
import tempfile
from typing import NoReturn, Self

import pytest

from hmz_testkit.sealed._sealed import Sealed


class SealedTest(Sealed):
    """Uses the test's own `monkeypatch`, so that all changes are undone in the right order."""

    def __init__(self, monkeypatch: pytest.MonkeyPatch) -> None:
        super().__init__()
        self._monkeypatch = monkeypatch
        self._in_ci = bool(os.environ.get("CI"))

    def __enter__(self) -> Self:
        for name in list(os.environ):
            self._monkeypatch.delenv(name)
        super().__enter__()
        self._monkeypatch.chdir(self.project)
        self._monkeypatch.setattr(tempfile, "tempdir", self.variables["TMPDIR"])
        return self

    def export(self, **variables: str) -> None:
        super().export(**variables)
        for name, value in variables.items():
            self._monkeypatch.setenv(name, value)

    def unset(self, *names: str) -> None:
        super().unset(*names)
        for name in names:
            self._monkeypatch.delenv(name, raising=False)

    def _report_missing(self, message: str) -> NoReturn:
        if self._in_ci:
            pytest.fail(message, pytrace=False)
        pytest.skip(message)
