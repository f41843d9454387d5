"""Choosing a flow, and starting a detached run of it."""

import os
import threading
from dataclasses import replace

from anyio import to_thread
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from hmz.sdk import Hmz, read_budget
from hmz_web._forms.budget import read_limits
from hmz_web._forms.flow_setup import FlowSetup
from hmz_web._pages.actions import go_to_run
from hmz_web._pages.requests import form_of
from hmz_web._site import Site

_MAX_PROJECTS = 20
# Loading a flow changes `sys.modules`, and requests are served on several threads.
_LOADING = threading.Lock()


def choose_flow(request: Request) -> Response:
    site, hmz = Site.of(request), _project(request)
    with _LOADING:
        flows = list(hmz.flows)
    return site.page("new.html", flows=flows, project=str(hmz.folder), projects=_projects(site))


def setup_form(request: Request) -> Response:
    hmz, ref, setup = _setup(request)
    return Site.of(request).page(
        "setup.html", flow=setup.flow, ref=ref, project=str(hmz.folder), sections=setup.sections()
    )


async def start(request: Request) -> Response:
    form = await form_of(request)
    hmz, ref, setup = await to_thread.run_sync(_setup, request)
    given = setup.read(form)
    graceful = hmz.settings.default_budget.graceful
    detached = await hmz.start_detached(
        ref,
        form.get("task", ""),
        given.agents,
        given.envs,
        given.params,
        budget=replace(read_budget(read_limits(form)), graceful=graceful),
        max_cost=form.get("max_cost", "").strip() or None,
    )
    return go_to_run(request, detached)


def _projects(site: Site) -> list[str]:
    """Return the folder that `hmz web` was started in, and then those of recent runs."""
    folders = dict.fromkeys([str(site.hmz.folder), *(run.folder for run in site.runs.summaries())])
    return list(filter(os.path.isdir, folders))[:_MAX_PROJECTS]


def _project(request: Request) -> Hmz:
    """Return a new `Hmz` for the chosen project, so that it reads the settings as they are now."""
    site = Site.of(request)
    folder = request.query_params.get("project", str(site.hmz.folder))
    if folder not in _projects(site):
        raise HTTPException(404, "that is not the folder of a recent run")
    return Hmz(folder)


def _setup(request: Request) -> tuple[Hmz, str, FlowSetup]:
    hmz, ref = _project(request), request.query_params.get("flow", "")
    with _LOADING:
        # Any other ref could be a path or a URL, which a mere link would then fetch and run.
        if not any(ref in (entry.name, entry.ref) for entry in hmz.flows):
            raise HTTPException(404, f"this project has no flow called {ref!r}")
        return hmz, ref, FlowSetup(hmz, ref)
