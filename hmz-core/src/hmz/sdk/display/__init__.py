"""Formatting of run events for display. Apply `strip_control_codes` before printing."""

from hmz.sdk.display._amounts import count, dollars, span, spent_of
from hmz.sdk.display._tables import format_table
from hmz.sdk.display._tracebacks import error_message, flow_traceback
from hmz.sdk.display._transcript import Line, Style, Transcript, brief
from hmz.sdk.display._tree import CallTree, Node

# An earlier name, which released programs use.
complaint = error_message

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
    "error_message",
    "flow_traceback",
    "format_table",
    "span",
    "spent_of",
]
