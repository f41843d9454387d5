"""Opening a run's environments, and closing them."""

import asyncio
import logging
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from hmz.config import EnvArgument, parse_env
from hmz.engine import describe
from hmz.flows import EnvUnavailable, Flow, InputError, MissingRole
from hmz.plugins import (
    EnvKind,
    EnvKindSpec,
    EnvRequest,
    Plugins,
    Resources,
    RunCli,
    Services,
    Workspace,
    hints,
    implementation_of,
    run_shielded,
    unmet_env_requirement,
)
from hmz.runs._resolve_agents import check_role_names

logger = logging.getLogger("hmz.run")

# Any flow takes `-e workspace=KIND`, whether or not it has a role of that name.
_RUN_FOLDER = "workspace"


class EnvironmentSet:
    """The environments that `-e` asks for. Creating it checks them, but opens none."""

    def __init__(
        self, plugins: Plugins, flow: Flow[Any], given: Mapping[str, str], services: Services
    ) -> None:
        self._roles = flow.env_roles
        self._plugins = plugins
        self._services = services
        self._kinds: dict[str, EnvKind] = {}
        check_role_names(flow, "environment", given.keys() - {_RUN_FOLDER}, self._roles)
        self._arguments = {role: parse_env(text) for role, text in given.items()}
        self._default = plugins.default_env_kind
        for name, argument in self._arguments.items():
            if not self._spec(argument).is_local and name not in self._roles:
                raise InputError(f"{flow.title} has no role {name!r} to put on another machine")
        for name, role in self._roles.items():
            spec = self._spec(self._arguments[name]) if name in self._arguments else None
            if spec is None and role.required and not role.is_local:
                raise MissingRole(
                    f"{flow.title}: {name!r} needs an environment: add -e {name}=KIND[@WHERE]"
                    f"[/WORKDIR], with one of {', '.join(plugins.env_kinds)}"
                )
            # Mixins are checked once it is open, since a workspace may bring its own extensions.
            if spec and (
                error := unmet_env_requirement(
                    flow.title, role, backend=spec.name, is_local=spec.is_local, mixins=role.mixins
                )
            ):
                raise error

    async def open(
        self, time_limit: timedelta | None, clis: tuple[RunCli, ...]
    ) -> tuple[Workspace, dict[str, Workspace]]:
        """Return the run's folder, and the workspace for each role that was given one."""
        if self._default is None:
            raise EnvUnavailable(
                f"agents have nowhere to work: install {hints.DEFAULT_ENV_DISTRIBUTION}"
            )
        started_in = await self._kind(self._default).open(EnvRequest(role=_RUN_FOLDER))

        async def open_role(name: str, argument: EnvArgument) -> tuple[str, Workspace]:
            request = EnvRequest(
                role=name,
                where=argument.where,
                workdir=argument.workdir,
                needs=self._roles[name].needs if name in self._roles else Resources(),
                time_limit=time_limit,
                local=started_in,
                image=self._roles[name].image if name in self._roles else "",
                clis=clis,
            )
            return name, await self._kind(self._spec(argument)).open(request)

        # Open them concurrently, so that their waits overlap and one failure ends them all.
        openings = [asyncio.create_task(open_role(*role)) for role in self._arguments.items()]
        try:
            opened = dict(await asyncio.gather(*openings))
        except BaseException:
            for opening in openings:
                if not opening.cancelling():
                    opening.cancel()
            await run_shielded(asyncio.gather(*openings, return_exceptions=True))
            raise
        run_folders = [
            workspace
            for name, workspace in opened.items()
            if name not in self._roles
            or self._roles[name].is_local
            # Otherwise a turn or a called flow that names no environment would run outside it.
            or (name == _RUN_FOLDER and workspace.is_isolated)
        ]
        run_folders.sort(key=lambda workspace: not workspace.is_isolated)
        return run_folders[0] if run_folders else started_in, opened

    async def aclose(self, *, finished: bool) -> None:
        """Close the kinds in reverse order, since a later kind may use the default one."""
        while self._kinds:
            name, kind = self._kinds.popitem()
            try:
                await kind.aclose(finished=finished)
            except Exception as error:
                logger.warning("%s did not close", name, exc_info=True)
                self._services.notify(f"{name} did not close: {describe(error)}", "warning")

    def _spec(self, argument: EnvArgument) -> EnvKindSpec:
        kinds = self._plugins.env_kinds
        if argument.kind not in kinds:
            raise InputError(
                self._plugins.explain_missing(
                    "environment kind", argument.kind, kinds, hints.ENV_DISTRIBUTIONS
                )
            )
        return kinds[argument.kind]

    def _kind(self, spec: EnvKindSpec) -> EnvKind:
        if spec.name not in self._kinds:
            self._kinds[spec.name] = implementation_of(spec.name, spec.implementation)(
                self._services
            )
        return self._kinds[spec.name]
