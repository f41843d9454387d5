"""One run, from request to plan to execution, with its event bus and signal handling."""

from hmz.runs._control import RunControl
from hmz.runs._dependencies import ReadyMade, installed_dependencies, ready_made_dependencies
from hmz.runs._event_bus import Observer
from hmz.runs._flow_defaults import flow_defaults
from hmz.runs._installation import Installation
from hmz.runs._local_workspace import local_workspace
from hmz.runs._request import RunRequest
from hmz.runs._resolve_agents import resolve_agent, unusable_settings
from hmz.runs._run import Run, exit_status_of
from hmz.runs._services import RunServices

__all__ = [
    "Installation",
    "Observer",
    "ReadyMade",
    "Run",
    "RunControl",
    "RunRequest",
    "RunServices",
    "exit_status_of",
    "flow_defaults",
    "installed_dependencies",
    "local_workspace",
    "ready_made_dependencies",
    "resolve_agent",
    "unusable_settings",
]
