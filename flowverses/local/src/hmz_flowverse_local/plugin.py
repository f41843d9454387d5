"""Registers the `@local` and `@user` flow folders with hmz."""

from hmz.plugins import FlowSourceSpec, hookimpl


@hookimpl
def hmz_flow_sources() -> list[FlowSourceSpec]:
    return [FlowSourceSpec(name="local", implementation="hmz_flowverse_local._source:LocalFlows")]
