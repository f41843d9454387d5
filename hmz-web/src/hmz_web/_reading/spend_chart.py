"""A run's spend over the time that it ran, as the points of a chart."""

from dataclasses import dataclass

from hmz.plugins import events

_MAX_POINTS = 400
_HEADROOM = 1.1


@dataclass(frozen=True)
class SpendChart:
    """Coordinates run from 0 to 100, with y downwards as in SVG."""

    measure: str
    """`cost`, or `output_tokens` if only those have a limit or nothing had a price."""
    line: str
    top: float
    """The amount at the top edge."""
    limit: float | None
    limit_y: float


def spend_chart(
    totals: list[dict[str, float]], usage: dict[str, float], started: events.RunStarted
) -> SpendChart | None:
    """Chart `totals`, the usage after each report, up to `usage`. None if nothing was spent."""
    limits_only_tokens = "output_tokens" in started.limits and "cost" not in started.limits
    measure = "output_tokens" if limits_only_tokens or not usage["cost"] else "cost"
    if not usage[measure]:
        return None
    limit = started.limits.get(measure)
    top = max(usage[measure], limit or 0) * _HEADROOM
    points, y = ["0,100"], 100.0
    for total in [*totals[:: len(totals) // _MAX_POINTS + 1], usage]:
        x = min(100 * total["duration"] / (usage["duration"] or 1), 100)
        before, y = y, 100 - 100 * total[measure] / top
        points.append(f"{x:.2f},{before:.2f} {x:.2f},{y:.2f}")
    return SpendChart(measure, " ".join(points), top, limit, 100 - 100 * (limit or 0) / top)
