"""A driver's own distribution supplies what the seal, the probe and the fakes need."""

import sys

import pytest

from hmz.flows import SteeringAgentMixin
from hmz.plugins import DriverSpec
from hmz.sdk import fakes
from hmz_testkit.probe import probe
from hmz_testkit.sealed import MissingProgram, Sealed
from hmz_testkit.sealed._clis import cli_setups

PLUGIN = """
from hmz.flows import SteeringAgentMixin
from hmz.plugins import CliSetup, DriverSpec, hookimpl

@hookimpl
def hmz_drivers():
    return [DriverSpec(
        name="tusk", program="sh", implementation="tusk:Driver",
        mixins=[SteeringAgentMixin],
        sealed=CliSetup({"TUSK_URL": "$MODEL_URL"}, {".tusk": "$MODEL_URL"}),
    )]
"""


@pytest.fixture
def installed(tmp_path, monkeypatch):
    (info := tmp_path / "tusk-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: tusk\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[hmz]\ntusk = tusk_plugin\n")
    (tmp_path / "tusk_plugin.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(tmp_path)
    cli_setups.cache_clear()
    yield
    cli_setups.cache_clear()
    sys.modules.pop("tusk_plugin", None)


def test_its_cli_is_sealed_and_never_taken_from_the_system(installed):
    with Sealed() as sealed:
        assert sealed.variables["TUSK_URL"] == sealed.model.url
        assert (sealed.home / ".tusk").read_text() == sealed.model.url
        with pytest.raises(MissingProgram):
            sealed.require("sh")


def test_it_is_faked_by_name(installed):
    assert fakes.FakeAgentDriver("tusk").capabilities == {SteeringAgentMixin}
    with pytest.raises(ValueError, match="did you mean 'tusk'"):
        fakes.FakeAgentDriver("tusks")


def test_a_driver_with_no_setup_is_not_probed():
    [result] = probe(DriverSpec(name="tusk", implementation="tusk:Driver"))
    assert result.status == "not probed"
