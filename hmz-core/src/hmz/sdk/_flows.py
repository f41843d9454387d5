"""Inspecting flows without running them."""

import asyncio
import os
import shutil
import stat
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from hmz.config import FlowSettings
from hmz.engine import Call, RunningCall, running_calls
from hmz.flows import Flow, FlowContext, InputError
from hmz.flows._runtime import current
from hmz.loading import FlowEntry, Loader, list_flows, parse_ref
from hmz.plugins import AgentRole, Place, events
from hmz.plugins._host.requirements import unmet_driver_requirement
from hmz.runs import Installation, RunServices, flow_defaults


class Flows:
    """The flows that can be run from one project folder. Loading a flow runs its module's code."""

    def __init__(self, installation: Installation) -> None:
        self._installation = installation

    def __iter__(self) -> Iterator[FlowEntry]:
        """Iterate over every visible flow, in search order."""
        with self._loader() as loader:
            return iter(list_flows(loader))

    def places(self) -> list[Place]:
        """Return the folders that are searched for flows, in order."""
        with self._loader() as loader:
            return loader.sources.places

    def load(self, ref: str) -> Flow[Any]:
        """Return the flow that `-f` would find, fetching it if necessary. Raises as `load` does."""
        with self._loader() as loader:
            return loader.load(ref)

    def path(self, ref: str) -> Path:
        """Return the file or folder that holds a flow, without importing it."""
        with self._loader() as loader:
            return loader.locate(parse_ref(ref))

    def check_skills(self, flow: Flow[Any]) -> None:
        """Find every skill that a flow names, or raise `FlowDefinitionError`. It blocks."""
        with self._loader() as loader:
            for role in flow.agent_roles.values():
                for name in role.skills:
                    asyncio.run(loader.skill(name, flow))

    def copy(self, ref: str) -> Path:
        """Copy a flow's file or folder into the project's `.hmz/flows`, and return the new path.

        Raises:
            InputError: A flow of that name is already there, or the copy failed.
        """
        source, folder = self.path(ref), self._installation.folder / ".hmz" / "flows"
        name = source.name.removesuffix(".py")
        for taken in (folder / name, folder / f"{name}.py"):
            if os.path.lexists(taken):
                raise InputError(f"{taken} is already there: edit that, or move it away first")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            # Copy atomically: half a flow would hide the one that it was copied from.
            with tempfile.TemporaryDirectory(dir=folder, prefix=".") as staging:
                copied = Path(staging, source.name)
                if source.is_dir():
                    unwanted = shutil.ignore_patterns("__pycache__", ".git")
                    shutil.copytree(source, copied, symlinks=True, ignore=unwanted)
                else:
                    shutil.copy(source, copied)
                for path in (copied, *copied.rglob("*")):
                    if not path.is_symlink():
                        path.chmod(path.stat().st_mode | stat.S_IWUSR)
                return copied.rename(folder / source.name)
        except OSError as error:
            raise InputError(f"cannot copy {source} into {folder}: {error}") from None

    def candidates(self, flow: Flow[Any], role: AgentRole) -> dict[str, str | None]:
        """Map each installed driver to the reason that it cannot fill `role`, or to None."""
        unmet = {
            name: unmet_driver_requirement(flow.title, role, driver)
            for name, driver in self._installation.plugins.drivers.items()
        }
        return {name: str(error) if error else None for name, error in unmet.items()}

    def defaults(self, flow: Flow[Any], ref: str) -> FlowSettings:
        """Return the `agents`, `envs` and `params` that the settings give a new run of a flow."""
        return flow_defaults(self._installation, flow, ref)

    def running(self) -> list[RunningCall]:
        """Return every flow call that is running in this process, oldest first."""
        return running_calls()

    @contextmanager
    def _loader(self) -> Iterator[Loader]:
        services = RunServices(self._installation, _warn)
        with closing(self._installation.loader(services)) as loader:
            yield loader


def _warn(event: events.Event) -> None:
    if isinstance(event, events.Notice) and event.level == "warning":
        warnings.warn(event.text, stacklevel=1)


def current_context() -> FlowContext | None:
    """Return the `ctx` of the flow that is running this code, or None outside a flow."""
    runtime = current.get()
    return runtime.context if isinstance(runtime, Call) else None
