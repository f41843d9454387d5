"""`hmz doctor`."""

import asyncio
import os
import re
import sys
from collections.abc import Iterator
from typing import Literal, NamedTuple

import typer

from hmz.cli._output import JsonFlag, Output
from hmz.flows import FlowException
from hmz.plugins import DriverSpec, EnvRequest, Workspace, hints, implementation_of
from hmz.runs import Installation, RunServices, Settings, performer_for, unusable_settings
from hmz.sdk.display import Style, brief

_VERSION_SECONDS = 30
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
    """Check the settings, plugins, CLIs and fence. Exits 1 if something must be mended."""
    installation = Installation()
    findings = [_settings(installation)]
    if findings[0].status == "problem":
        installation = Installation(settings=Settings.defaults())
    findings += [
        _records(installation),
        *_plugins(installation),
        *asyncio.run(_machine(installation)),
    ]
    output = Output(sys.stdout)
    if as_json:
        output.json([finding._asdict() for finding in findings])
    else:
        for status, subject, detail in findings:
            mark, style = _MARKS[status]
            output.write(f"{output.paint(mark, style)} ")
            output.line(f"{subject}: {detail}")
    raise typer.Exit(any(finding.status == "problem" for finding in findings))


def _settings(installation: Installation) -> Finding:
    file = installation.settings_file
    try:
        settings = installation.settings
    except FlowException as error:
        return Finding("problem", "settings", str(error))
    named = {"agent": settings.agent} | {f'fallbacks."{one}"': one for one in settings.fallbacks}
    for key, agent in named.items():
        try:
            if agent is not None:
                performer_for(agent, installation)
        except FlowException as error:
            return Finding("problem", "settings", f"{file}: {key}: {error}")
    if fault := next(unusable_settings(installation), None):
        return Finding("warning", "settings", fault)
    where = str(file) if file.exists() else f"none at {file}"
    return Finding("ok", "settings", f"{where}; the default budget is {settings.default_budget}")


def _records(installation: Installation) -> Finding:
    folder = installation.history.folder
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if nearest.is_dir() and os.access(nearest, os.W_OK):
        return Finding("ok", "runs", f"recorded in {folder}")
    return Finding("problem", "runs", f"cannot write in {nearest}: mend that, or set HMZ_HOME")


def _plugins(installation: Installation) -> Iterator[Finding]:
    plugins = installation.plugins
    for plugin in plugins.broken:
        problems = "; ".join(plugin.problems)
        yield Finding("problem", plugin.distribution, f"{problems}: mend, upgrade or uninstall it")
    if not plugins.drivers:
        known = ", ".join(dict.fromkeys(hints.DRIVER_DISTRIBUTIONS.values()))
        yield Finding("problem", "drivers", f"none is installed: install one of {known}")
    if not plugins.flow_sources:
        known = " and ".join(hints.FIRST_FLOW_DISTRIBUTIONS)
        yield Finding("warning", "flows", f"no flow source is installed: install {known}")


async def _machine(installation: Installation) -> list[Finding]:
    spec = installation.plugins.default_env_kind
    if spec is None:
        mend = f"agents have nowhere to work: install {hints.DEFAULT_ENV_DISTRIBUTION}"
        return [Finding("problem", "environment", mend)]
    kind = implementation_of(spec.name, spec.implementation)(
        RunServices(installation, lambda _: None)
    )
    try:
        here = await kind.open(EnvRequest(role="workspace"))
        drivers = installation.plugins.drivers.values()
        return [_fence(here), *await asyncio.gather(*(_cli(one, here) for one in drivers))]
    except FlowException as error:
        return [Finding("problem", "environment", str(error))]
    finally:
        await kind.aclose(finished=True)


def _fence(here: Workspace) -> Finding:
    if here.machine.can_fence:
        return Finding("ok", "fence", "roles' permissions are enforced")
    return Finding(
        "warning",
        "fence",
        "there is none, so agents can write wherever you can and narrower roles are refused: "
        "use Linux 5.13 or later with Landlock on, or macOS",
    )


async def _cli(driver: DriverSpec, here: Workspace) -> Finding:
    try:
        implementation_of(driver.name, driver.implementation)
        if driver.program is None:
            return Finding("ok", driver.name, "needs no program")
        install = f": `{driver.install}`" if driver.install else ""
        path = await here.machine.which(driver.program)
        if path is None:
            return Finding("absent", driver.name, f"{driver.program} is not on PATH{install}")
        done = await here.machine.run(
            [path, "--version"], cwd=here.workdir, timeout=_VERSION_SECONDS
        )
    except FlowException as error:
        return Finding("problem", driver.name, str(error))
    said = (done.stdout + done.stderr).decode(errors="replace")
    found = re.search(r"\d+(\.\d+)+", said)
    if done.status != 0 or found is None:
        return Finding("warning", driver.name, f"`{path} --version` said {brief(said)!r}")
    if _numbers(found[0]) < _numbers(driver.oldest_tested):
        older = f"{found[0]} is older than {driver.oldest_tested}, the oldest tested"
        return Finding("warning", driver.name, f"{older}. Upgrade it{install}")
    return Finding("ok", driver.name, f"{found[0]} at {path}")


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]
