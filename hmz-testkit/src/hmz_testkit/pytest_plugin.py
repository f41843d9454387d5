"""The `sealed` fixture, markers and options. Every pytest run loads this, so it imports lazily."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from hmz_testkit.sealed import Sealed
    from hmz_testkit.vendors import VendorHosts

__all__ = ["sealed", "vendor_hosts"]

pytest.register_assert_rewrite("hmz_testkit.conformance", "hmz_testkit.replay")


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--hmz-record",
        action="store_true",
        help="run replay tests on the real CLIs, sealed, and rewrite their recordings",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "real: runs a real agent CLI, sshd or Slurm")
    config.addinivalue_line("markers", "slow: takes more than a few seconds")


@pytest.fixture
def sealed(
    monkeypatch: pytest.MonkeyPatch, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Sealed]:
    """Give the test an empty environment, a throwaway HOME, a git project and a scripted model."""
    from hmz_testkit.sealed._in_pytest import SealedTest

    # pytest creates its base folder on first use, which must not be inside the sealed TMPDIR.
    tmp_path_factory.getbasetemp()
    with SealedTest(monkeypatch) as environment:
        yield environment


@pytest.fixture
def vendor_hosts(sealed: Sealed) -> Iterator[VendorHosts]:
    """Give the test a stand-in for the vendors' hosts, as the sealed environment's proxy."""
    from hmz_testkit.vendors import VendorHosts

    with VendorHosts(sealed) as hosts:
        yield hosts
