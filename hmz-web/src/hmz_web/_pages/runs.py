"""The pages about all runs: the list, and what they spent."""

import math
from collections import Counter

from starlette.requests import Request
from starlette.responses import Response

from hmz_web._pages.requests import number
from hmz_web._reading.run_list import STATUSES, search, status_of
from hmz_web._site import Site

PAGE_SIZE = 50


def listing(request: Request) -> Response:
    site, asked = Site.of(request), request.query_params
    query, status = asked.get("q", "").strip(), asked.get("status", "")
    everything = site.runs.summaries()
    found = search(everything, query)
    counts = Counter(map(status_of, found))
    chosen = [run for run in found if status_of(run) == status] if status else found
    pages = max(math.ceil(len(chosen) / PAGE_SIZE), 1)
    page = min(number(asked.get("page")) or 1, pages)
    return site.page(
        "runs.html",
        runs=chosen[(page - 1) * PAGE_SIZE : page * PAGE_SIZE],
        has_any=bool(everything),
        found=len(found),
        counts={name: counts[name] for name in STATUSES if counts[name] or name == status},
        query=query,
        status=status,
        page=page,
        pages=pages,
    )


def spend(request: Request) -> Response:
    return Site.of(request).page("spend.html")


def spend_figures(request: Request) -> Response:
    site = Site.of(request)
    return site.page("parts/spend_figures.html", spend=site.spend.recent())
