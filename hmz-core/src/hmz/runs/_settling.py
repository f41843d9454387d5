"""Saving what an unfinished run left behind, before its record is removed."""

import asyncio
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack

from hmz.engine import Artifacts, describe
from hmz.flows import RecordError
from hmz.plugins import Plugins, events, implementation_of
from hmz.runs._local_workspace import local_workspace
from hmz.runs._services import Configuration, RunServices


def settle(
    configuration: Configuration, plugins: Plugins, run: str, pins: Mapping[str, str]
) -> list[str]:
    """Call each extension's `settle`, and return what they had to tell the user.

    Raises:
        RecordError: One of them failed, so the record must be kept.
    """
    emitted: list[events.Event] = []
    services = RunServices(configuration, emitted.append, run, pins)
    # Use another thread, since the caller's may be running an event loop.
    with ThreadPoolExecutor(1) as thread:
        try:
            thread.submit(asyncio.run, _settle_each(plugins, services)).result()
        except Exception as error:
            raise RecordError(
                f"run {run} was kept, because its work could not be saved: {describe(error)}"
            ) from error
    Artifacts(emitted.append, {}).list_work(services.pins, run_passed=False)
    return [event.text for event in emitted if isinstance(event, events.Notice)]


async def _settle_each(plugins: Plugins, services: RunServices) -> None:
    if plugins.default_env_kind is None or not plugins.env_extensions:
        return
    async with local_workspace(plugins, services) as local, AsyncExitStack() as stack:
        for spec in plugins.env_extensions.values():
            extension = implementation_of(spec.name, spec.implementation)(services)
            stack.push_async_callback(extension.aclose, finished=True)
            await extension.settle(local)
