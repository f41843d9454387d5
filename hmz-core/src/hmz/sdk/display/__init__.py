"""A run's events put into words, for whatever shows them. Pass the text through `inert` first."""

from hmz.sdk.display._amounts import count, dollars, span, spent_of
from hmz.sdk.display._tracebacks import complaint, flow_traceback
from hmz.sdk.display._transcript import Line, Style, Transcript, brief
from hmz.sdk.display._tree import CallTree, Node

__all__ = [
    "CallTree",
    "Line",
    "Node",
    "Style",
    "Transcript",
    "brief",
    "complaint",
    "count",
    "dollars",
    "flow_traceback",
    "span",
    "spent_of",
]
