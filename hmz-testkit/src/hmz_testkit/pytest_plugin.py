"""The `sealed` fixture. Every pytest run loads this module, so it imports nothing until used."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from hmz_testkit.sealed import Sealed

__all__ = ["sealed"]

pytest.register_assert_rewrite("hmz_testkit.conformance")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "real: runs a real agent CLI, sshd or Slurm")
    config.addinivalue_line("markers", "slow: takes more than a few seconds")


@pytest.fixture
def sealed(
    monkeypatch: pytest.MonkeyPatch, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Sealed]:
    """An empty environment, a throwaway HOME, a git project as cwd, and the scripted model."""
    from hmz_testkit.sealed._in_pytest import SealedTest

    # pytest places its own folder on first use: that must not be in the sealed TMPDIR.
    tmp_path_factory.getbasetemp()
    with SealedTest(monkeypatch) as place:
        yield place
