"""Formatting of run events for display. Apply `strip_control_codes` before printing."""

from hmz._utils.tracebacks import flow_traceback
from hmz.records import secret_hider
from hmz.sdk.display._amounts import cost_of, count, dollars, span, spent_of
from hmz.sdk.display._errors import error_message
from hmz.sdk.display._full_transcript import FullTranscript
from hmz.sdk.display._labels import Labels
from hmz.sdk.display._questions import answer_command, question_lines, question_of
from hmz.sdk.display._report import Report, make_report
from hmz.sdk.display._report_markdown import report_markdown
from hmz.sdk.display._tables import format_table
from hmz.sdk.display._text import Line, Style, brief
from hmz.sdk.display._transcript import Transcript
from hmz.sdk.display._tree import CallTree, Node

complaint = error_message
"""An earlier name for `error_message`."""

__all__ = [
    "CallTree",
    "FullTranscript",
    "Labels",
    "Line",
    "Node",
    "Report",
    "Style",
    "Transcript",
    "answer_command",
    "brief",
    "complaint",
    "cost_of",
    "count",
    "dollars",
    "error_message",
    "flow_traceback",
    "format_table",
    "make_report",
    "question_lines",
    "question_of",
    "report_markdown",
    "secret_hider",
    "span",
    "spent_of",
]
