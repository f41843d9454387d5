"""`hmz doctor`."""

import asyncio
import os
import re
import sys
from collections.abc import Iterator
from typing import Literal, NamedTuple

import typer

from hmz.cli._output import JsonFlag, Output
from hmz.config import Settings
from hmz.flows import FlowException
from hmz.plugins import DriverSpec, EnvRequest, Workspace, hints, implementation_of
from hmz.runs import Installation, RunServices, resolve_agent, unusable_settings
from hmz.sdk.display import Style, brief

_VERSION_TIMEOUT_SECONDS = 30
_MARKS: dict[str, tuple[str, Style]] = {
    "ok": ("✓", "green"),
    "absent": ("-", "dim"),
    "warning": ("!", "yellow"),
    "problem": ("✗", "red"),
}


class Finding(NamedTuple):
    status: Literal["ok", "absent", "warning", "problem"]
    subject: str
    detail: str


def doctor(as_json: JsonFlag = False) -> None:
    """Check the settings, plugins, agent CLIs and fence. Exits 1 if something needs fixing."""
    installation = Installation()
    findings = [_check_settings(installation)]
    if findings[0].status == "problem":
        installation = Installation(settings=Settings.defaults())
    findings += [
        _check_records(installation),
        *_check_plugins(installation),
        *asyncio.run(_check_machine(installation)),
    ]
    output = Output(sys.stdout)
    if as_json:
        output.json([finding._asdict() for finding in findings])
    else:
        for status, subject, detail in findings:
            mark, style = _MARKS[status]
            output.print((mark, style), (f" {subject}: {detail}", ""))
    raise typer.Exit(any(finding.status == "problem" for finding in findings))


def _check_settings(installation: Installation) -> Finding:
    file = installation.settings_file
    try:
        settings = installation.settings
    except FlowException as error:
        return Finding("problem", "settings", str(error))
    agents = {"agent": settings.agent} | {f'fallbacks."{one}"': one for one in settings.fallbacks}
    for key, agent in agents.items():
        try:
            if agent is not None:
                resolve_agent(agent, installation)
        except FlowException as error:
            return Finding("problem", "settings", f"{file}: {key}: {error}")
    if problem := next(unusable_settings(installation), None):
        return Finding("warning", "settings", problem)
    where = str(file) if file.exists() else f"none at {file}"
    return Finding("ok", "settings", f"{where}; the default budget is {settings.default_budget}")


def _check_records(installation: Installation) -> Finding:
    folder = installation.history.folder
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if nearest.is_dir() and os.access(nearest, os.W_OK):
        return Finding("ok", "runs", f"recorded in {folder}")
    return Finding(
        "problem", "runs", f"cannot write in {nearest}: fix its permissions, or set HMZ_HOME"
    )


def _check_plugins(installation: Installation) -> Iterator[Finding]:
    plugins = installation.plugins
    for plugin in plugins.broken:
        problems = "; ".join(plugin.problems)
        yield Finding("problem", plugin.distribution, f"{problems}: fix, upgrade or uninstall it")
    if not plugins.drivers:
        known = ", ".join(dict.fromkeys(hints.DRIVER_DISTRIBUTIONS.values()))
        yield Finding("problem", "drivers", f"none is installed: install one of {known}")
    if not plugins.flow_sources:
        known = " and ".join(hints.FIRST_FLOW_DISTRIBUTIONS)
        yield Finding("warning", "flows", f"no flow source is installed: install {known}")


async def _check_machine(installation: Installation) -> list[Finding]:
    spec = installation.plugins.default_env_kind
    if spec is None:
        detail = f"no environment plugin is installed: install {hints.DEFAULT_ENV_DISTRIBUTION}"
        return [Finding("problem", "environment", detail)]
    kind = implementation_of(spec.name, spec.implementation)(
        RunServices(installation, lambda _: None)
    )
    try:
        workspace = await kind.open(EnvRequest(role="workspace"))
        drivers = installation.plugins.drivers.values()
        return [
            _check_fence(workspace),
            *await asyncio.gather(*(_check_cli(one, workspace) for one in drivers)),
        ]
    except FlowException as error:
        return [Finding("problem", "environment", str(error))]
    finally:
        await kind.aclose(finished=True)


def _check_fence(workspace: Workspace) -> Finding:
    if workspace.machine.can_fence:
        return Finding("ok", "fence", "roles' permissions are enforced")
    return Finding(
        "warning",
        "fence",
        "not available, so agents can write wherever you can and restricted roles are refused: "
        "use Linux 5.13 or later with Landlock on, or macOS",
    )


async def _check_cli(driver: DriverSpec, workspace: Workspace) -> Finding:
    try:
        implementation_of(driver.name, driver.implementation)
        if driver.program is None:
            return Finding("ok", driver.name, "needs no program")
        install = f": `{driver.install}`" if driver.install else ""
        path = await workspace.machine.which(driver.program)
        if path is None:
            return Finding("absent", driver.name, f"{driver.program} is not on PATH{install}")
        result = await workspace.machine.run(
            [path, "--version"], cwd=workspace.workdir, timeout=_VERSION_TIMEOUT_SECONDS
        )
    except FlowException as error:
        return Finding("problem", driver.name, str(error))
    printed = (result.stdout + result.stderr).decode(errors="replace")
    version = re.search(r"\d+(\.\d+)+", printed)
    if result.status != 0 or version is None:
        return Finding("warning", driver.name, f"`{path} --version` printed {brief(printed)!r}")
    if _version_parts(version[0]) < _version_parts(driver.oldest_tested):
        older = f"{version[0]} is older than {driver.oldest_tested}, the oldest tested"
        return Finding("warning", driver.name, f"{older}. Upgrade it{install}")
    return Finding("ok", driver.name, f"{version[0]} at {path}")


def _version_parts(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]
