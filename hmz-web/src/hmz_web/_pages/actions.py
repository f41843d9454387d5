"""Answering, steering, stopping and resuming a run.

Each returns JSON for the page's script: a `message` to show, and perhaps a `location` to go to.
"""

import json

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from hmz.flows import InputError
from hmz.sdk import DetachedRun, Hmz
from hmz_web._forms.budget import read_limits
from hmz_web._forms.schema import read_fields
from hmz_web._pages.requests import form_of, number, run_of
from hmz_web._site import Site


async def answer(request: Request) -> Response:
    run, form = run_of(request), await form_of(request)
    id = number(form.get("question"))
    schema = next((one["schema"] for one in run.questions if one["id"] == id), None)
    text = form.get("option", form.get("text", ""))
    if schema:
        text = json.dumps(read_fields(schema, form))
    await Site.of(request).hmz.control(run.id).answer(text, question=id)
    return JSONResponse({"message": "Answered."})


async def steer(request: Request) -> Response:
    run, form = run_of(request), await form_of(request)
    if not (text := form.get("text", "").strip()):
        raise InputError("write what the agent should be told")
    await Site.of(request).hmz.control(run.id).steer(text, session=number(form.get("session")))
    return JSONResponse({"message": "Sent to the agent."})


async def stop(request: Request) -> Response:
    site, run = Site.of(request), run_of(request)
    if not await site.hmz.control(run.id).stop():
        return JSONResponse({"message": f"It is cleaning up. `hmz runs stop {run.id}` kills it."})
    return JSONResponse({"message": "Asked the run to stop."})


async def resume(request: Request) -> Response:
    run, form = run_of(request), await form_of(request)
    detached = await Hmz(run.folder).resume_detached(
        run.id,
        params=[f"budget.{name}={text}" for name, text in read_limits(form).items()],
        max_cost=form.get("max_cost", "").strip() or None,
    )
    return go_to_run(request, detached)


def go_to_run(request: Request, run: DetachedRun) -> Response:
    location = Site.of(request).url("runs", run.id, "transcript")
    return JSONResponse({"message": " ".join(run.notices), "location": location})
