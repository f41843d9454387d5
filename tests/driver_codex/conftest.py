import pytest

from hmz_testkit.conformance import CliUnderTest, DriverHarness


@pytest.fixture
def codex(sealed):
    """A model that calls its tools one by one."""
    return DriverHarness(CliUnderTest("codex/gpt-5.5"), sealed)


@pytest.fixture
def code_mode(sealed):
    """The default model, which calls its tools from JavaScript."""
    return DriverHarness(CliUnderTest("codex"), sealed)
