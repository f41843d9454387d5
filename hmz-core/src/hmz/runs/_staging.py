"""Opening a run's environments, and closing them."""

import asyncio
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from hmz.engine import describe
from hmz.flows import EnvUnavailable, Flow, InputError, MissingRole
from hmz.plugins import (
    EnvKind,
    EnvKindSpec,
    EnvRequest,
    Plugins,
    Resources,
    Services,
    Workspace,
    hints,
    implementation_of,
    run_shielded,
    unmet_env_requirement,
)
from hmz.runs._arguments import EnvArgument, parse_env
from hmz.runs._casting import check_roles, not_installed

# Any flow takes `-e workspace=KIND`, whether or not it has a role of that name.
_RUN_FOLDER = "workspace"


class Stage:
    """Checks what was asked for when it is made, which reaches no machine."""

    def __init__(
        self, flow: Flow[Any], given: Mapping[str, str], plugins: Plugins, services: Services
    ) -> None:
        self._roles = flow.env_roles
        self._plugins = plugins
        self._services = services
        self._kinds: dict[str, EnvKind] = {}
        check_roles(flow, "environment", given.keys() - {_RUN_FOLDER}, self._roles)
        self._asked = {role: parse_env(text) for role, text in given.items()}
        self._default = plugins.default_env_kind
        for name, asked in self._asked.items():
            if not self._spec(asked).is_local and name not in self._roles:
                raise InputError(f"{flow.title} has no role {name!r} to put on another machine")
        for name, role in self._roles.items():
            spec = self._spec(self._asked[name]) if name in self._asked else None
            if spec is None and role.required and not role.is_local:
                raise MissingRole(
                    f"{flow.title}: {name!r} needs an environment: add -e {name}=KIND[@WHERE]"
                    f"[/WORKDIR], with one of {', '.join(plugins.env_kinds)}"
                )
            # Its mixins wait until it is open: a workspace may bring extensions of its own.
            if spec and (
                error := unmet_env_requirement(
                    flow.title, role, backend=spec.name, is_local=spec.is_local, mixins=role.mixins
                )
            ):
                raise error

    async def open(self, time_limit: timedelta | None) -> tuple[Workspace, dict[str, Workspace]]:
        """The run's folder, and what was given for each role."""
        if self._default is None:
            raise EnvUnavailable(
                f"agents have nowhere to work: install {hints.DEFAULT_ENV_DISTRIBUTION}"
            )
        started_in = await self._kind(self._default).open(EnvRequest(role=_RUN_FOLDER))

        async def open_role(name: str, asked: EnvArgument) -> tuple[str, Workspace]:
            request = EnvRequest(
                role=name,
                where=asked.where,
                workdir=asked.workdir,
                needs=self._roles[name].needs if name in self._roles else Resources(),
                time_limit=time_limit,
                local=started_in,
            )
            return name, await self._kind(self._spec(asked)).open(request)

        # All at once, so that waits in a queue overlap and one refusal ends them.
        openings = [asyncio.create_task(open_role(*role)) for role in self._asked.items()]
        try:
            opened = dict(await asyncio.gather(*openings))
        except BaseException:
            for opening in openings:
                if not opening.cancelling():
                    opening.cancel()
            await run_shielded(asyncio.gather(*openings, return_exceptions=True))
            raise
        moved = [
            one
            for name, one in opened.items()
            if name not in self._roles or self._roles[name].is_local
        ]
        return moved[0] if moved else started_in, opened

    async def aclose(self, *, finished: bool) -> None:
        """Last opened, first closed: a kind may stand on the default one."""
        while self._kinds:
            name, kind = self._kinds.popitem()
            try:
                await kind.aclose(finished=finished)
            except Exception as error:
                self._services.notify(f"{name} did not close: {describe(error)}", "warning")

    def _spec(self, asked: EnvArgument) -> EnvKindSpec:
        kinds = self._plugins.env_kinds
        if asked.kind not in kinds:
            raise InputError(
                not_installed(
                    "environment kind", asked.kind, kinds, hints.ENV_DISTRIBUTIONS, self._plugins
                )
            )
        return kinds[asked.kind]

    def _kind(self, spec: EnvKindSpec) -> EnvKind:
        if spec.name not in self._kinds:
            self._kinds[spec.name] = implementation_of(spec.name, spec.implementation)(
                self._services
            )
        return self._kinds[spec.name]
