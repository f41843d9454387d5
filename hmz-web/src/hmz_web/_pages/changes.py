"""The branches that a run kept, and the diff of each."""

import re

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from hmz_web._markup.patch import parse_patch
from hmz_web._pages.requests import state_of
from hmz_web._reading.branches import kept_branches
from hmz_web._reading.git import read_patch
from hmz_web._reading.report import read_report
from hmz_web._site import Site

_LOCAL_WORKDIR = re.compile(r"[\w.-]+(/.*)", re.DOTALL)


def page(request: Request) -> Response:
    site, state = Site.of(request), state_of(request)
    branches = kept_branches(read_report(site.hmz.runs, state.run)[0])
    chosen = branches.get(request.query_params.get("branch", next(iter(branches), "")))
    return site.page("changes.html", state=state, branches=branches, chosen=chosen)


def diff(request: Request) -> Response:
    site, state = Site.of(request), state_of(request)
    branches = kept_branches(read_report(site.hmz.runs, state.run)[0])
    if not (branch := branches.get(request.query_params.get("branch", ""))):
        raise HTTPException(404, "this run kept no such branch")
    # An environment may have been another repository than the project's.
    workdirs = filter(None, map(_LOCAL_WORKDIR.fullmatch, state.started.envs.values()))
    patch = read_patch(branch, [branch.folder, *(one[1] for one in workdirs), state.run.folder])
    return site.page("parts/diff.html", patch=patch, files=parse_patch(patch.text))
