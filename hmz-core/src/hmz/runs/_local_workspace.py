"""Opening a folder of this machine without `-e`: for a plugin's command, or a run on fakes."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import timedelta
from pathlib import Path

from hmz.flows import EnvUnavailable
from hmz.plugins import (
    EnvKind,
    EnvRequest,
    Plugins,
    RunCli,
    Services,
    Workspace,
    hints,
    implementation_of,
)
from hmz.runs._services import RunServices


@asynccontextmanager
async def local_workspace(plugins: Plugins, services: RunServices) -> AsyncIterator[Workspace]:
    """Open the default kind of environment. On leaving, close it and then `services`."""
    async with AsyncExitStack() as stack:
        stack.push_async_callback(services.aclose)
        kind = _default_kind(plugins, services)
        stack.push_async_callback(kind.aclose, finished=True)
        yield await kind.open(EnvRequest(role="workspace"))


class RealFolder:
    """The environments of a run whose folder is real, and whose other workspaces are open."""

    def __init__(
        self, plugins: Plugins, services: Services, folder: Path, by_role: dict[str, Workspace]
    ) -> None:
        self._kind = _default_kind(plugins, services)
        self._request = EnvRequest(role="workspace", workdir=str(folder.absolute()))
        self._by_role = by_role

    async def open(
        self, time_limit: timedelta | None, clis: tuple[RunCli, ...]
    ) -> tuple[Workspace, dict[str, Workspace]]:
        return await self._kind.open(self._request), self._by_role

    async def aclose(self, *, finished: bool) -> None:
        await self._kind.aclose(finished=finished)


def _default_kind(plugins: Plugins, services: Services) -> EnvKind:
    default = plugins.default_env_kind
    if default is None:
        raise EnvUnavailable(f"there is nowhere to work: install {hints.DEFAULT_ENV_DISTRIBUTION}")
    kind: EnvKind = implementation_of(default.name, default.implementation)(services)
    return kind
