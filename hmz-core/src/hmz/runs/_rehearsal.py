"""A run on ready-made agents and folders, which keeps nothing but its state."""

import math
from typing import Any

from hmz.engine import Policy, fit_params
from hmz.flows import Budget, Flow, InputError
from hmz.loading import Loader
from hmz.plugins import EnvExtensionSpec, Workspace
from hmz.runs._casting import check_roles
from hmz.runs._launch import Launch, Plan, Rehearsal
from hmz.runs._performance import Performance
from hmz.runs._record import Record, read_header
from hmz.runs._services import Installation
from hmz.runs._stream import Stream


class RehearsedPerformance(Performance):
    def __init__(
        self, given: Rehearsal, launch: Launch, installation: Installation, stream: Stream
    ) -> None:
        super().__init__(launch, installation, stream)
        self._given = given

    def _prepare(self) -> None:
        self._stream.keeps_only_state = True
        if self._launch.resume:
            journal = self._given.journal
            if journal is None or not journal.is_file():
                raise InputError("there is nothing to resume: give the `journal` of an earlier run")
            self._pick_up(*Record.reopen(journal))

    def _plan(self, flow: Flow[Any], ref: str, loader: Loader) -> Plan:
        given, launch = self._given, self._launch
        check_roles(flow, "agent", given.agents, flow.agent_roles)
        check_roles(flow, "environment", given.envs, flow.env_roles)
        left_out = {
            name: given.default_agent(role)
            for name, role in flow.agent_roles.items()
            if role.required and not role.is_person and name not in given.agents
        }
        return Plan(
            flow=flow,
            task=launch.task or "",
            params=fit_params(flow, launch.params or {}, flow.title),
            budget=launch.budget or Budget(cost=math.inf),
            performers={**given.agents, **left_out},
            ref=ref,
        )

    def _new_record(self, plan: Plan) -> Record | None:
        journal = self._given.journal
        if journal is None:
            return None
        if journal.exists():
            # An earlier journal is replaced, but never someone else's file.
            with journal.open("rb") as file:
                if line := file.readline():
                    read_header(journal, line)
            journal.unlink()
        return Record.create(journal, plan.started(self._installation.folder, resumed=False))

    async def _open_envs(self, plan: Plan) -> tuple[Workspace, dict[str, Workspace]]:
        given = self._given
        left_out = {
            name: given.default_env(role)
            for name, role in plan.flow.env_roles.items()
            if role.required and not role.is_local and name not in given.envs
        }
        return given.local, {**given.envs, **left_out}

    async def _close_envs(self, *, finished: bool) -> None:
        """They are the caller's, and stay as they are for it to look at."""

    def _means(self) -> tuple[Policy, list[EnvExtensionSpec]]:
        return Policy(), []
