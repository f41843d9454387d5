"""`Hmz`, the entry point of the Python API."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from pydantic import BaseModel

from hmz.config import Settings
from hmz.engine import AgentSpec
from hmz.flows import Budget, Flow, InputError
from hmz.plugins import AgentRole, EnvRole, Folders, Person, Plugins, Workspace
from hmz.records import History, debug_requested, new_run_id
from hmz.runs import (
    Installation,
    Observer,
    ReadyMade,
    Run,
    RunControl,
    RunRequest,
    RunServices,
    installed_dependencies,
    local_workspace,
    ready_made_dependencies,
    resolve_agent,
)
from hmz.sdk._detached import DetachedOptions, DetachedRun, Job, start
from hmz.sdk._flows import Flows

_UNLIMITED = Budget(cost=float("inf"))


class Hmz:
    """Runs flows, and lists flows and past runs, for one project folder.

    Args:
        folder: The project folder. The default is the current one.
        settings: Settings to use instead of the user's `config.toml`. The project's still apply.
        plugins: Plugins to use instead of the installed ones.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str] | None = None,
        *,
        settings: Settings | None = None,
        plugins: Plugins | None = None,
    ) -> None:
        self._installation = Installation(folder, settings, plugins)
        self.folder: Path = self._installation.folder
        """The project folder, as an absolute path."""
        self.flows = Flows(self._installation)
        """The flows that can be run from it."""
        self._is_as_installed = settings is None and plugins is None

    @property
    def runs(self) -> History:
        """The runs recorded on this machine, in every project."""
        return self._installation.history

    @property
    def folders(self) -> Folders:
        """Where hmz keeps its settings, state and cache."""
        return self._installation.folders

    @property
    def settings_file(self) -> Path:
        """The path of the user's `config.toml`, which may not exist."""
        return self._installation.settings_file

    @property
    def project_settings_file(self) -> Path:
        """The path of the project's `.hmz/config.toml`, which may not exist."""
        return self._installation.project_settings_file

    @property
    def settings(self) -> Settings:
        """The user's settings with the project's over them. Raises `InputError` if invalid."""
        return self._installation.settings

    @property
    def plugins(self) -> Plugins:
        """The installed plugins, found on first use."""
        return self._installation.plugins

    def agent(self, spec: str) -> AgentSpec:
        """Parse `CLI[@ACCOUNT][/MODEL[:EFFORT]]` as a run would.

        Raises:
            InputError: It is malformed, or names an unknown account or effort.
            HarnessNotInstalled: No installed driver has that name.
        """
        return resolve_agent(spec, self._installation)

    def workspace(self) -> AbstractAsyncContextManager[Workspace]:
        """Open the project folder on this machine without a run, for a plugin's command."""
        installation = self._installation.without_project()
        services = RunServices(installation, lambda _: None, new_run_id())
        return local_workspace(self.plugins, services)

    def run(
        self,
        flow: str | os.PathLike[str] | Flow[Any],
        task: str,
        agents: Mapping[str, str] | Sequence[str] | None = None,
        envs: Mapping[str, str] | Sequence[str] | None = None,
        params: BaseModel | Mapping[str, object] | Sequence[str] | None = None,
        budget: Budget | None = None,
        *,
        resume: bool = False,
        person: Person | None = None,
        observers: Sequence[Observer] = (),
        echo_prints: bool = True,
        chdir: bool = False,
        debug: bool = False,
        quiet: bool | None = None,
        max_cost: float | str | None = None,
        max_turns: int | None = None,
        deny: Sequence[str] = (),
        writable: Sequence[str | os.PathLike[str]] = (),
        fence: bool | None = None,
        gateway: bool | None = None,
    ) -> Run:
        """Return a run that has not started. Errors in the arguments are raised when it starts.

        Args:
            flow: A flow, or a ref or path as `-f` takes it.
            task: What the agents should do.
            agents: A mapping by role, or a list of `-a` arguments.
            envs: A mapping by role, or a list of `-e` arguments.
            params: The flow's params model, a mapping, or a list of `-p` arguments.
            budget: The run's limits. The default comes from the settings.
            resume: Continue this flow's newest unfinished run in this folder.
            person: Answers the flow's questions. Without one, the person is away.
            observers: Functions to call with every event.
            echo_prints: Whether the flow's prints reach stdout as well as becoming events.
            chdir: Move the whole process to the run's folder, permanently. A flow's own `open`
                and `subprocess` calls then follow `-e workspace=worktree` too.
            debug: Write the debug log beside the run's record, as `HMZ_DEBUG=1` does.
            quiet: Sets `RunStarted.quiet`, which tells `hmz exec` to print only the result.
            max_cost: US dollars at which every turn is cut off, whatever `budget` is.
            max_turns: How many turns may run at once. The others wait.
            deny: Commands that no agent may run, besides those in the settings.
            writable: Paths that every agent may write, besides those in the settings.
            fence: False lets agents write wherever you can.
            gateway: Whether model requests go through the gateway, whatever the settings say.
        """
        request = RunRequest(
            flow=flow,
            task=task,
            agents=agents or (),
            envs=envs or (),
            params=params or (),
            budget=budget,
            options={
                "max_cost": max_cost,
                "max_turns": max_turns,
                "deny": deny,
                "writable": writable,
                "fence": fence,
                "gateway": gateway,
            },
            resume=resume,
            person=person,
            observers=observers,
            echo_prints=echo_prints,
            chdir=chdir,
            debug=debug or debug_requested(),
            quiet=quiet,
        )
        return self._run_on_installed(request)

    def resume(
        self,
        run: str | None = None,
        *,
        params: Mapping[str, object] | Sequence[str] | None = None,
        budget: Budget | None = None,
        person: Person | None = None,
        observers: Sequence[Observer] = (),
        echo_prints: bool = True,
        chdir: bool = False,
        debug: bool = False,
        quiet: bool | None = None,
        max_cost: float | str | None = None,
        max_turns: int | None = None,
        deny: Sequence[str] = (),
        writable: Sequence[str | os.PathLike[str]] = (),
        fence: bool | None = None,
        gateway: bool | None = None,
    ) -> Run:
        """Return a run that continues an earlier one with the arguments that it had.

        `run` is an id, a prefix of one, or "last". The default is the newest unfinished run in
        this folder. The other arguments are those of `Hmz.run`, and override the recorded ones.
        """
        request = RunRequest(
            params=params or (),
            budget=budget,
            options={
                "max_cost": max_cost,
                "max_turns": max_turns,
                "deny": deny,
                "writable": writable,
                "fence": fence,
                "gateway": gateway,
            },
            resume=run or True,
            person=person,
            observers=observers,
            echo_prints=echo_prints,
            chdir=chdir,
            debug=debug or debug_requested(),
            quiet=quiet,
        )
        return self._run_on_installed(request)

    async def start_detached(
        self,
        flow: str | os.PathLike[str],
        task: str,
        agents: Mapping[str, str] | Sequence[str] | None = None,
        envs: Mapping[str, str] | Sequence[str] | None = None,
        params: Mapping[str, object] | Sequence[str] | None = None,
        budget: Budget | None = None,
        *,
        resume: bool = False,
        **options: Unpack[DetachedOptions],
    ) -> DetachedRun:
        """Start a run in a process of its own, and return once its checks have passed.

        The arguments are those of `Hmz.run`. Cancelling this call stops the run.

        Raises:
            InputError: A check failed, and no agent has run.
        """
        given = {"flow": flow, "task": task, "agents": agents, "envs": envs, "params": params}
        arguments = {**given, "budget": budget, "resume": resume, **options}
        return await self._detach(Job(self.folder, "run", arguments))

    async def resume_detached(
        self,
        run: str | None = None,
        *,
        params: Mapping[str, object] | Sequence[str] | None = None,
        budget: Budget | None = None,
        **options: Unpack[DetachedOptions],
    ) -> DetachedRun:
        """Resume a run in a process of its own. See `Hmz.resume` and `start_detached`."""
        arguments = {"run": run, "params": params, "budget": budget, **options}
        return await self._detach(Job(self.folder, "resume", arguments))

    def control(self, run: str) -> RunControl:
        """Return the controls of a run, given its id, a prefix of that, or "last"."""
        return RunControl(self.runs, run)

    def rehearse(
        self,
        flow: str | os.PathLike[str] | Flow[Any],
        task: str,
        *,
        agents: Mapping[str, AgentSpec],
        envs: Mapping[str, Workspace],
        local: Workspace | Path,
        default_agent: Callable[[AgentRole], AgentSpec],
        default_env: Callable[[EnvRole], Workspace],
        params: BaseModel | Mapping[str, object] | None = None,
        budget: Budget | None = None,
        person: Person | None = None,
        journal: str | os.PathLike[str] | None = None,
        resume: bool = False,
        observers: Sequence[Observer] = (),
    ) -> Run:
        """Return a run on agents and workspaces that you built. `run_fake` uses this.

        It takes the same path as any other run, but retries nothing, leaves stdout alone, and is
        not in the history. The arguments that are not listed are those of `Hmz.run`.

        Args:
            agents: The agent for each role.
            envs: The workspace for each role.
            local: The run's folder: a workspace, or a path on this machine.
            default_agent: Builds an agent for a required role that `agents` leaves out.
            default_env: Builds a workspace for a required role that `envs` leaves out.
            budget: The run's limits, unlimited by default. Usage counts from zero each time.
            journal: A file for the run's record. Without one, nothing is kept.
            resume: Start from the `ctx.state` in `journal`.
        """
        request = RunRequest(
            flow=flow,
            task=task,
            params=params or (),
            budget=budget or _UNLIMITED,
            resume=resume,
            person=person,
            observers=observers,
        )
        given = ReadyMade(
            agents=agents,
            envs=envs,
            local=local,
            default_agent=default_agent,
            default_env=default_env,
        )
        path = Path(journal) if journal else None
        installation = self._installation.without_project()
        return Run(
            request, installation, partial(ready_made_dependencies, given, path, installation)
        )

    async def _detach(self, job: Job) -> DetachedRun:
        if not self._is_as_installed:
            raise InputError(
                "a detached run uses the installed plugins and the settings files: "
                "create `Hmz` without `settings` and `plugins`"
            )
        return await start(job)

    def _run_on_installed(self, request: RunRequest) -> Run:
        return Run(request, self._installation, partial(installed_dependencies, self._installation))
