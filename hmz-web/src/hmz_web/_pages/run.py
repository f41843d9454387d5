"""A run's overview, its calls, and the form that resumes it."""

from starlette.requests import Request
from starlette.responses import Response

from hmz_web._forms.budget import resume_fields
from hmz_web._pages.requests import state_of
from hmz_web._reading.branches import kept_branches
from hmz_web._reading.calls import read_calls
from hmz_web._reading.report import read_report
from hmz_web._reading.spend_chart import spend_chart
from hmz_web._site import Site


def overview(request: Request) -> Response:
    site, state = Site.of(request), state_of(request)
    report, totals = read_report(site.hmz.runs, state.run)
    return site.page(
        "overview.html",
        state=state,
        report=report,
        branches=kept_branches(report),
        chart=spend_chart(totals, state.run.usage, state.started),
    )


def calls(request: Request) -> Response:
    site, state = Site.of(request), state_of(request)
    return site.page("calls.html", state=state, calls=read_calls(site.hmz.runs, state.run))


def resume_form(request: Request) -> Response:
    site, state = Site.of(request), state_of(request)
    fields = resume_fields(state.started, state.run)
    return site.page("resume.html", state=state, fields=fields)
