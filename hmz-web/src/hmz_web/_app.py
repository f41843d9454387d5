"""The routes, and the application that serves them."""

import threading

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.routing import Route
from starlette.types import ASGIApp

from hmz.flows import FlowException
from hmz.sdk import Hmz
from hmz_web._guards.hosts import AllowedHosts
from hmz_web._guards.middleware import Guard
from hmz_web._guards.tokens import Tokens
from hmz_web._pages import actions, assets, changes, errors, run, runs, start, transcript
from hmz_web._site import Site

_ROUTES = [
    Route("/", runs.listing),
    Route("/spend", runs.spend),
    Route("/spend/figures", runs.spend_figures),
    Route("/new", start.choose_flow),
    Route("/new/setup", start.setup_form),
    Route("/new/setup", start.start, methods=["POST"]),
    Route("/runs/{run}", run.overview),
    Route("/runs/{run}/calls", run.calls),
    Route("/runs/{run}/transcript", transcript.page),
    Route("/runs/{run}/events", transcript.stream),
    Route("/runs/{run}/changes", changes.page),
    Route("/runs/{run}/diff", changes.diff),
    Route("/runs/{run}/resume", run.resume_form),
    Route("/runs/{run}/resume", actions.resume, methods=["POST"]),
    Route("/runs/{run}/answer", actions.answer, methods=["POST"]),
    Route("/runs/{run}/steer", actions.steer, methods=["POST"]),
    Route("/runs/{run}/stop", actions.stop, methods=["POST"]),
    Route("/static/{name}", assets.asset),
]


def create_app(hmz: Hmz, tokens: Tokens, hosts: AllowedHosts) -> ASGIApp:
    """Return the guarded application, which starts reading the list of runs at once."""
    handlers = dict.fromkeys((HTTPException, FlowException, Exception), errors.error_response)
    app = Starlette(routes=_ROUTES, exception_handlers=handlers)
    app.state.site = site = Site(hmz, tokens.lasting)
    threading.Thread(target=site.runs.summaries, daemon=True).start()
    return Guard(app, tokens, hosts)
