"""The way in."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from hmz.engine import AgentSpec
from hmz.flows import Budget, Flow
from hmz.plugins import AgentRole, EnvRole, Folders, Person, Workspace
from hmz.runs import (
    History,
    Installation,
    Launch,
    Observer,
    Rehearsal,
    Run,
    Settings,
    performer_for,
)
from hmz.sdk._flows import Flows

if TYPE_CHECKING:
    from hmz.plugins import Plugins


class Hmz:
    """hmz in one project folder, by default with the user's settings and plugins."""

    def __init__(
        self,
        folder: str | os.PathLike[str] | None = None,
        *,
        settings: Settings | None = None,
        plugins: Plugins | None = None,
    ) -> None:
        self._installation = Installation(folder, settings, plugins)
        self.folder: Path = self._installation.folder
        self.flows = Flows(self._installation)

    @property
    def runs(self) -> History:
        return self._installation.history

    @property
    def folders(self) -> Folders:
        return self._installation.folders

    @property
    def settings_file(self) -> Path:
        return self._installation.settings_file

    @property
    def settings(self) -> Settings:
        return self._installation.settings

    @property
    def plugins(self) -> Plugins:
        return self._installation.plugins

    def agent(self, spec: str) -> AgentSpec:
        """What `CLI[@ACCOUNT][/MODEL[:EFFORT]]` comes to, or the error that a run would raise."""
        return performer_for(spec, self._installation)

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
    ) -> Run:
        """A run, not yet started. What is wrong with the arguments is raised when it is.

        `agents`, `envs` and `params` are mappings, or lists of what `-a`, `-e` and `-p` take.
        `resume` picks up this flow's newest unfinished run in this folder. Each observer is called
        with every event; the flow's prints are events, and reach stdout too if `echo_prints`.
        With `chdir`, the whole process moves to the run's folder and stays there, so that a flow's
        own `open` and `subprocess` follow `-e workspace=worktree` too.
        """
        launch = Launch(
            flow=flow,
            task=task,
            agents=agents or (),
            envs=envs or (),
            params=params or (),
            budget=budget,
            resume=resume,
            person=person,
            observers=observers,
            echo_prints=echo_prints,
            chdir=chdir,
        )
        return Run(launch, self._installation)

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
    ) -> Run:
        """A run that carries `run` on as it was started; by default, the newest one here."""
        launch = Launch(
            flow=None,
            task=None,
            params=params or (),
            budget=budget,
            resume=run or True,
            person=person,
            observers=observers,
            echo_prints=echo_prints,
            chdir=chdir,
        )
        return Run(launch, self._installation)

    def rehearse(
        self,
        flow: str | os.PathLike[str] | Flow[Any],
        task: str,
        *,
        agents: Mapping[str, AgentSpec],
        envs: Mapping[str, Workspace],
        local: Workspace,
        default_agent: Callable[[AgentRole], AgentSpec],
        default_env: Callable[[EnvRole], Workspace],
        params: BaseModel | Mapping[str, object] | None = None,
        budget: Budget | None = None,
        person: Person | None = None,
        journal: str | os.PathLike[str] | None = None,
        resume: bool = False,
    ) -> Run:
        """A run on ready-made agents and folders, as the fakes make one.

        It retries nothing, leaves stdout alone, and writes only state, to `journal`.
        Its budget is unlimited unless given, and counts from zero each time.
        """
        rehearsal = Rehearsal(
            agents=agents,
            envs=envs,
            local=local,
            default_agent=default_agent,
            default_env=default_env,
            journal=Path(journal) if journal else None,
        )
        launch = Launch(
            flow=flow,
            task=task,
            params=params or (),
            budget=budget,
            resume=resume,
            person=person,
            rehearsal=rehearsal,
        )
        return Run(launch, self._installation)
