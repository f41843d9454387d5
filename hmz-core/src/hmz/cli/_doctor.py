"""`hmz doctor`."""

import asyncio
import os
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Annotated

import typer

from hmz.cli._findings import Finding
from hmz.cli._output import JsonFlag, Output
from hmz.cli._probes import probe_clis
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
_ProbeFlag = Annotated[
    bool,
    typer.Option(
        "--probe",
        help="Also take a scripted turn on each CLI found, under the fence. It uses no account.",
    ),
]


def doctor(as_json: JsonFlag = False, probe: _ProbeFlag = False) -> None:
    """Check the settings, plugins, agent CLIs and fence. Exits 1 if something needs fixing."""
    output, findings = Output(sys.stdout), []
    for finding in _check_all(probe):
        findings.append(finding)
        if not as_json:
            output.print(_MARKS[finding.status], (f" {finding.subject}: {finding.detail}", ""))
    if as_json:
        output.json([finding._asdict() for finding in findings])
    raise typer.Exit(any(finding.status == "problem" for finding in findings))


def _check_all(probe: bool) -> Iterator[Finding]:
    installation = Installation()
    settings = _check_settings(installation.without_project())
    yield settings
    if settings.status == "problem":
        installation = Installation(settings=Settings.defaults())
    yield _check_project(installation)
    installation = installation.without_project()
    yield _check_records(installation)
    yield from _check_plugins(installation)
    machine = asyncio.run(_check_machine(installation))
    yield from machine
    if probe:
        yield from probe_clis(installation.plugins, machine)


def _check_settings(installation: Installation) -> Finding:
    file = installation.settings_file
    try:
        settings = installation.settings
    except FlowException as error:
        return Finding("problem", "settings", str(error))
    agents = settings.named_agents | {f'fallbacks."{one}"': one for one in settings.fallbacks}
    if problem := _unusable_agent(agents, installation):
        return Finding("problem", "settings", f"{file}: {problem}")
    if problem := next(unusable_settings(installation), None):
        return Finding("warning", "settings", problem)
    where = str(file) if file.exists() else f"none at {file}"
    return Finding("ok", "settings", f"{where}; the default budget is {settings.default_budget}")


def _check_project(installation: Installation) -> Finding:
    file = installation.project_settings_file
    try:
        agents = installation.project_settings.named_agents
    except FlowException as error:
        return Finding("problem", "project", str(error))
    if problem := _unusable_agent(agents, installation):
        return Finding("problem", "project", f"{file}: {problem}")
    if file.exists():
        return Finding("ok", "project", str(file))
    hint = ": `hmz init` writes one" if "init" in installation.plugins.commands else ""
    return Finding("absent", "project", f"no settings at {file}{hint}")


def _unusable_agent(agents: Mapping[str, str], installation: Installation) -> str | None:
    for key, agent in agents.items():
        try:
            resolve_agent(agent, installation)
        except FlowException as error:
            return f"{key}: {error}"
    return None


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
            _check_fence(workspace, installation.settings),
            *await asyncio.gather(*(_check_cli(one, workspace) for one in drivers)),
        ]
    except FlowException as error:
        return [Finding("problem", "environment", str(error))]
    finally:
        await kind.aclose(finished=True)


def _check_fence(workspace: Workspace, settings: Settings) -> Finding:
    if not settings.fence:
        return Finding(
            "warning", "fence", "off in your settings: agents can write wherever you can"
        )
    if workspace.machine.can_fence:
        return Finding("ok", "fence", "roles' permissions are enforced")
    return Finding(
        "warning",
        "fence",
        "not available, so agents can write wherever you can and restricted roles are refused: "
        "use Linux 5.13 or later with Landlock on, or macOS",
    )


async def _check_cli(driver: DriverSpec, workspace: Workspace) -> Finding:
    finding = await _check_program(driver, workspace)
    if not driver.unverified:
        return finding
    status = "warning" if finding.status == "ok" else finding.status
    return Finding(status, driver.name, f"unverified, as hmz has never run it; {finding.detail}")


async def _check_program(driver: DriverSpec, workspace: Workspace) -> Finding:
    try:
        implementation_of(driver.name, driver.implementation)
        if driver.program is None:
            unmet = await _unmet_need(driver, workspace)
            return unmet or Finding("ok", driver.name, "needs no program")
        install = f": `{driver.install}`" if driver.install else ""
        path = await workspace.machine.which(driver.program)
        if path is None:
            return Finding("absent", driver.name, f"{driver.program} is not on PATH{install}")
        if unmet := await _unmet_need(driver, workspace):
            return unmet
        version, printed = await _read_version(path, workspace, driver.version_variables)
    except FlowException as error:
        return Finding("problem", driver.name, str(error))
    if not version:
        return Finding("warning", driver.name, f"`{path} --version` printed {brief(printed)!r}")
    if _version_parts(version) < _version_parts(driver.oldest_tested):
        older = f"{version} is older than {driver.oldest_tested}, the oldest tested"
        return Finding("warning", driver.name, f"{older}. Upgrade it{install}")
    return Finding("ok", driver.name, f"{version} at {path}")


async def _unmet_need(driver: DriverSpec, workspace: Workspace) -> Finding | None:
    for needed in driver.needs:
        path = await workspace.machine.which(needed.program)
        if path is None:
            return Finding("problem", driver.name, needed.explain(driver.name))
        if needed.oldest:
            version, printed = await _read_version(path, workspace)
            if _version_parts(version) < _version_parts(needed.oldest):
                found = version or f"one whose --version printed {brief(printed)!r}"
                return Finding("problem", driver.name, needed.explain(driver.name, found))
    return None


async def _read_version(
    path: str, workspace: Workspace, variables: Mapping[str, str] | None = None
) -> tuple[str, str]:
    """Return a program's version, or "" if it gives none, and all that it printed."""
    result = await workspace.machine.run(
        [path, "--version"],
        cwd=workspace.workdir,
        variables=variables,
        timeout=_VERSION_TIMEOUT_SECONDS,
    )
    printed = (result.stdout + result.stderr).decode(errors="replace")
    version = re.search(r"\d+(\.\d+)+", printed)
    return version[0] if version and result.status == 0 else "", printed


def _version_parts(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]
