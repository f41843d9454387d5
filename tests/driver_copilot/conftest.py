import pytest


@pytest.fixture
def unpacked(sealed, tmp_path_factory):
    """Share the 235 MB that Copilot would take three seconds to unpack into each new HOME."""
    sealed.export(COPILOT_PKG_CACHE_HOME=str(tmp_path_factory.getbasetemp() / "copilot"))
