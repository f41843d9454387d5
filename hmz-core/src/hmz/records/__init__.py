"""What a run leaves on disk: its record, pid file, socket and debug log; and reading them."""

from hmz.records._agent_processes import is_agent_process
from hmz.records._checkouts import claim_checkouts
from hmz.records._control_socket import ControlServer, send_request
from hmz.records._debug_log import debug_requested, log_to_file, log_to_stderr, logging_run
from hmz.records._following import follow_record
from hmz.records._history import History, RunSummary, check_running, new_run_id
from hmz.records._late_secrets import LateSecrets
from hmz.records._pid_file import PidFile
from hmz.records._record import Record, to_jsonable
from hmz.records._redaction import Redactor, map_strings, secret_hider
from hmz.records._resuming import ResumeState, find_unfinished, reopen, reopen_unfinished

__all__ = [
    "ControlServer",
    "History",
    "LateSecrets",
    "PidFile",
    "Record",
    "Redactor",
    "ResumeState",
    "RunSummary",
    "check_running",
    "claim_checkouts",
    "debug_requested",
    "find_unfinished",
    "follow_record",
    "is_agent_process",
    "log_to_file",
    "log_to_stderr",
    "logging_run",
    "map_strings",
    "new_run_id",
    "reopen",
    "reopen_unfinished",
    "secret_hider",
    "send_request",
    "to_jsonable",
]
