"""Registers the `fake` CLI and the `hmz demo` command."""

from hmz.plugins import CommandSpec, DriverSpec, hookimpl
from hmz_driver_fake._clis import AGENT_MIXINS

_FAKE_CLI = DriverSpec(
    name="fake",
    implementation="hmz_driver_fake._scripted._driver:ScriptedDriver",
    mixins=AGENT_MIXINS,
    efforts=("low", "medium", "high"),
    reports="cost",
    resumes=True,
    forks=True,
    structured_output=True,
    blocks_tools=True,
    skills=True,
    instructions=True,
)


@hookimpl
def hmz_drivers() -> list[DriverSpec]:
    return [_FAKE_CLI]


@hookimpl
def hmz_commands() -> list[CommandSpec]:
    return [
        CommandSpec(
            name="demo",
            implementation="hmz_driver_fake._demo:demo",
            help="Watch a scripted agent fix a failing check. Needs no account.",
        )
    ]
