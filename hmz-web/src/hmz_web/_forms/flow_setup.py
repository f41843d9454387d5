"""The form that starts a flow, made from its declaration."""

import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import PydanticUserError

from hmz.flows import Flow
from hmz.plugins import AgentRole, EnvRole, hints
from hmz.sdk import Hmz
from hmz_web._forms.budget import new_run_fields
from hmz_web._forms.fields import Field, with_prefix
from hmz_web._forms.schema import read_fields, schema_fields

_AGENT = re.compile(r"([^@/:]*)/?(.*)", re.DOTALL)


@dataclass(frozen=True)
class Arguments:
    agents: dict[str, str]
    envs: dict[str, str]
    params: dict[str, Any]


class FlowSetup:
    """Builds and reads one flow's form. Creating it loads the flow, which runs its module."""

    def __init__(self, hmz: Hmz, ref: str) -> None:
        self.flow: Flow[Any] = hmz.flows.load(ref)
        self._hmz = hmz
        self._defaults = hmz.flows.defaults(self.flow, ref)

    def sections(self) -> dict[str, list[Field]]:
        """Return the fields under each heading."""
        roles = [role for role in self.flow.agent_roles.values() if not role.is_person]
        sections = {
            "Agents": [field for role in roles for field in self._agent_fields(role)],
            "Params": schema_fields(self._params_schema(), self._defaults.params),
            "Environments": [self._env_field(role) for role in self.flow.env_roles.values()],
            "Budget": new_run_fields(
                self._hmz.settings.default_budget, self._hmz.settings.max_cost
            ),
        }
        return {title: fields for title, fields in sections.items() if fields}

    def read(self, values: Mapping[str, str]) -> Arguments:
        """Return the form's values as arguments for a run, which checks them."""
        agents = {}
        for role, cli in with_prefix("agent.", values).items():
            model = values.get(f"model.{role}", "").strip()
            agents[role] = cli + (model if model[:1] in "@:" else f"/{model}")
        params = read_fields(self._params_schema(), values)
        return Arguments(agents, with_prefix("env.", values), params)

    def _params_schema(self) -> dict[str, Any]:
        model = self.flow.expected_params
        try:
            return dict(model.model_json_schema())
        except PydanticUserError:
            # A type that JSON Schema cannot describe. The run parses text as it does for `-p`.
            return {"properties": {name: {"type": "string"} for name in model.model_fields}}

    def _agent_fields(self, role: AgentRole) -> list[Field]:
        usable, left_out = self._clis_for(role)
        default = self._defaults.agents.get(role.name)
        parts = _AGENT.match(default or (role.required and self._hmz.settings.agent) or "")
        cli, model = parts.groups() if parts else ("", "")
        if cli not in usable:
            real = [name for name in usable if self._hmz.plugins.drivers[name].program]
            cli, model = real[0] if real and role.required else "", ""
        return [
            Field(
                name=f"agent.{role.name}",
                label=role.name,
                kind="choice",
                value=cli,
                choices={name: name for name in usable},
                required=role.required,
                help=" ".join(f"{why}: {', '.join(names)}." for why, names in left_out.items()),
            ),
            Field(
                name=f"model.{role.name}",
                label=f"Model for {role.name}",
                value=model,
                placeholder="The CLI's default",
                help="MODEL, MODEL:EFFORT or @ACCOUNT/MODEL.",
            ),
        ]

    def _clis_for(self, role: AgentRole) -> tuple[list[str], dict[str, list[str]]]:
        """Return the CLIs that can fill `role`, well-known ones first, and the others by reason."""
        unmet = self._hmz.flows.candidates(self.flow, role)
        may_be_remote = any(not env.is_local for env in self.flow.env_roles.values())
        may_be_remote |= any(map(self._hmz.plugins.isolates, self._defaults.envs.values()))
        usable: list[str] = []
        left_out: dict[str, list[str]] = {}
        for name in dict.fromkeys(
            [*filter(unmet.__contains__, hints.DRIVER_DISTRIBUTIONS), *unmet]
        ):
            program = self._hmz.plugins.drivers[name].program
            if unmet[name]:
                left_out.setdefault("Cannot fill this role", []).append(name)
            elif not program or shutil.which(program):
                usable.append(name)
            else:
                left_out.setdefault("Not installed here", []).append(name)
        # Another machine may have what this one lacks.
        return usable + left_out.get("Not installed here", []) * may_be_remote, left_out

    def _env_field(self, role: EnvRole) -> Field:
        kinds = self._hmz.plugins.env_kinds.values()
        names = [kind.name for kind in kinds if kind.is_local or not role.is_local]
        return Field(
            name=f"env.{role.name}",
            label=role.name,
            value=self._defaults.envs.get(role.name, ""),
            placeholder="The project's folder" if role.is_local else "KIND[@WHERE][/WORKDIR]",
            help=f"Kinds: {', '.join(names)}.",
            required=role.required and not role.is_local,
        )
