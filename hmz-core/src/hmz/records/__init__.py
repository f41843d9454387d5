"""What a run leaves on disk: its record, pid file and debug log; and reading records back."""

from hmz.records._checkouts import claim_checkouts
from hmz.records._debug_log import debug_requested, log_to_file, log_to_stderr, logging_run
from hmz.records._history import History, RunSummary, new_run_id
from hmz.records._late_secrets import LateSecrets
from hmz.records._pid_file import PidFile
from hmz.records._record import Record, to_jsonable
from hmz.records._redaction import Redactor, map_strings, secret_hider
from hmz.records._resuming import ResumeState, find_unfinished, reopen, reopen_unfinished

__all__ = [
    "History",
    "LateSecrets",
    "PidFile",
    "Record",
    "Redactor",
    "ResumeState",
    "RunSummary",
    "claim_checkouts",
    "debug_requested",
    "find_unfinished",
    "log_to_file",
    "log_to_stderr",
    "logging_run",
    "map_strings",
    "new_run_id",
    "reopen",
    "reopen_unfinished",
    "secret_hider",
    "to_jsonable",
]
