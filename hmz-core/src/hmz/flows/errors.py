"""Everything hmz raises. A builtin in brackets is a second base.

FlowException
  FlowRuntimeError
    FlowNotFound  FlowRefError(ValueError)  FlowDefinitionError  FlowLoadConflict
    RequirementError
      MissingRole  CapabilityMissing  PermissionTooNarrow  ResourceUnmet  HarnessMismatch
    BudgetExceeded
      DurationExceeded(TimeoutError)  CostExceeded  OutputTokensExceeded
    CapabilityNotGranted  ParamsError(ValueError)  FlowDepthExceeded(RecursionError)
    FlowCancelled  StateNotSerializable(TypeError)  OutworlderAway
    InputError(ValueError)  RecordError
  HarnessError
    HarnessNotInstalled  HarnessMissing  HarnessRefused  HarnessThrottled  ModelUnavailable
    HarnessKilled  HarnessDropped  HarnessSandboxed  HarnessContended  HarnessUnrecoverable
    OutputSchemaError(ValueError)  UnsupportedOperation
    SessionError
      SessionLost
  EnvError
    EnvUnavailable  EnvConnectionError(ConnectionError)  EnvCommandTimeout(TimeoutError)
    EnvFileNotFound(FileNotFoundError)  EnvPermissionDenied(PermissionError)
    EnvCommandFailed  WorktreeError  TempCloneBusy  ScratchError  RewindError  MergeConflict
"""

from collections.abc import Iterable


class FlowException(Exception):
    """The base of everything hmz raises."""


class FlowRuntimeError(FlowException):
    """An error in a flow or its run, rather than in an agent or an environment."""


class FlowNotFound(FlowRuntimeError):
    """A ref names no flow, or more than one."""


class FlowRefError(FlowRuntimeError, ValueError):
    """A ref is malformed."""


class FlowDefinitionError(FlowRuntimeError):
    """A flow cannot be imported, or its declaration is invalid."""


class FlowLoadConflict(FlowRuntimeError):
    """Two flows in use import different modules of one name."""


class RequirementError(FlowRuntimeError):
    """A flow was given less than it declares. None of it has run."""


class MissingRole(RequirementError):
    """A required role was given nothing."""


class CapabilityMissing(RequirementError):
    """What fills a role lacks a mixin that the role declares."""


class PermissionTooNarrow(RequirementError):
    """The agent given may do less than the role declares."""


class ResourceUnmet(RequirementError):
    """A machine has fewer CPUs or GPUs, or less memory, than the role declares."""


class HarnessMismatch(RequirementError):
    """The role asks for one CLI and was given another."""


class BudgetExceeded(FlowRuntimeError):
    """A budget is spent. It is not a `HarnessError`, since a retry cannot succeed."""


class DurationExceeded(BudgetExceeded, TimeoutError):
    """A budget's deadline has passed."""


class CostExceeded(BudgetExceeded):
    """A budget's dollars are spent."""


class OutputTokensExceeded(BudgetExceeded):
    """A budget's output tokens are spent."""


class CapabilityNotGranted(FlowRuntimeError):
    """A flow used something that its role does not declare."""


class ParamsError(FlowRuntimeError, ValueError):
    """The params given do not fit the flow's params class."""


class FlowDepthExceeded(FlowRuntimeError, RecursionError):
    """A chain of calls went too deep."""


class FlowCancelled(FlowRuntimeError):
    """The run was stopped, or the call that this work belongs to has ended."""


class StateNotSerializable(FlowRuntimeError, TypeError):
    """A value written to `ctx.state` cannot be saved."""


class OutworlderAway(FlowRuntimeError):
    """The person is away, and the answer's schema has a field with no default."""


class InputError(FlowRuntimeError, ValueError):
    """An argument or a setting is wrong."""


class RecordError(FlowRuntimeError):
    """A run's record cannot be found, read, locked or written."""


class HarnessError(FlowException):
    """An agent's CLI could not take a turn."""


class HarnessNotInstalled(HarnessError):
    """The CLI, or the driver for it, is not installed."""


class HarnessMissing(HarnessError):
    """The CLI is installed but will not start."""


class HarnessRefused(HarnessError):
    """The provider refused the credentials, or there are none."""


class HarnessThrottled(HarnessError):
    """The provider limits the rate or the usage. `resets_at` is a Unix time, if it gave one."""

    def __init__(self, *args: object, resets_at: float | None = None) -> None:
        super().__init__(*args)
        self.resets_at = resets_at


class ModelUnavailable(HarnessError):
    """The provider does not serve this model to this account."""


class HarnessKilled(HarnessError):
    """The CLI exited during a turn, or sent nothing for longer than the `silence` setting."""


class HarnessDropped(HarnessError):
    """The connection to the provider broke, or the provider failed on its side."""


class HarnessSandboxed(HarnessError):
    """The role's permission cannot be enforced on this machine."""


class HarnessContended(HarnessError):
    """Another process holds something that the CLI needs, such as the conversation."""


class HarnessUnrecoverable(HarnessError):
    """The turn failed, and would fail again."""


class OutputSchemaError(HarnessError, ValueError):
    """The answer did not fit `output_schema`, even after a turn to repair it."""


class SessionError(HarnessError):
    """The session is busy, ended, lost or another agent's, or a hook refused the prompt."""


class SessionLost(SessionError):
    """The CLI no longer has the session's history. Its next turn starts a new conversation."""


class UnsupportedOperation(HarnessError):
    """This CLI cannot do what was asked."""


class EnvError(FlowException):
    """An environment could not do what was asked."""


class EnvUnavailable(EnvError):
    """The environment cannot be opened, or is gone."""


class EnvConnectionError(EnvError, ConnectionError):
    """The machine cannot be reached, or the connection to it broke."""


class EnvCommandFailed(EnvError):
    """A command run with `check=True` did not exit 0. It has `status`, `stdout` and `stderr`."""

    def __init__(self, *args: object, status: int = 1, stdout: str = "", stderr: str = "") -> None:
        super().__init__(*args)
        self.status = status
        self.stdout = stdout
        self.stderr = stderr


class EnvCommandTimeout(EnvError, TimeoutError):
    """A command ran past its timeout, and was ended with all that it started."""


class EnvFileNotFound(EnvError, FileNotFoundError):
    """There is no such file or program."""


class EnvPermissionDenied(EnvError, PermissionError):
    """The machine refused access to a file or program."""


class WorktreeError(EnvError):
    """A git worktree could not be made or removed."""


class MergeConflict(EnvError):
    """A merge conflicts, or a conflict is still unresolved. `files` are from the checkout's top."""

    def __init__(self, *args: object, files: Iterable[str] = ()) -> None:
        super().__init__(*args)
        self.files = list(files)


class TempCloneBusy(EnvError):
    """A temporary copy with this id is in use by another call."""


class ScratchError(EnvError):
    """A scratch folder or temporary copy could not be made or removed."""


class RewindError(EnvError):
    """A snapshot could not be taken or restored."""
