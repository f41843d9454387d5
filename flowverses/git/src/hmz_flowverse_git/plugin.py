"""Registers the git flow source and the `hmz verse` command with hmz."""

from hmz.plugins import CommandSpec, FlowSourceSpec, hookimpl


@hookimpl
def hmz_flow_sources() -> list[FlowSourceSpec]:
    return [
        FlowSourceSpec(
            name="git",
            implementation="hmz_flowverse_git._source:GitFlows",
            # Plain URL prefixes are included because skills are named without `git+`.
            prefixes=("git+", "git@", "git://", "ssh://", "https://", "http://", "file://"),
        )
    ]


@hookimpl
def hmz_commands() -> list[CommandSpec]:
    return [
        CommandSpec(
            name="verse",
            implementation="hmz_flowverse_git._command:verse",
            help="Add, list, update or remove git repositories of flows.",
        )
    ]
