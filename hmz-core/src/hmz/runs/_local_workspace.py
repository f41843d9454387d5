"""Opening the folder that hmz was started in, for work that is not part of a run."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from hmz.flows import EnvUnavailable
from hmz.plugins import EnvRequest, Plugins, Workspace, hints, implementation_of
from hmz.runs._services import RunServices


@asynccontextmanager
async def local_workspace(plugins: Plugins, services: RunServices) -> AsyncIterator[Workspace]:
    """Open the default kind of environment. On leaving, close it and then `services`."""
    default = plugins.default_env_kind
    if default is None:
        raise EnvUnavailable(f"there is nowhere to work: install {hints.DEFAULT_ENV_DISTRIBUTION}")
    async with AsyncExitStack() as stack:
        stack.push_async_callback(services.aclose)
        kind = implementation_of(default.name, default.implementation)(services)
        stack.push_async_callback(kind.aclose, finished=True)
        yield await kind.open(EnvRequest(role="workspace"))
