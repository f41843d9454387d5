"""The text that hmz adds to a CLI's system prompt."""

from hmz.flows import PermissionKind
from hmz.plugins import Fence, Machine


def describe_fence(fence: Fence, machine: Machine) -> str:
    """Return a sentence that tells the model where it may write, or "" if that is anywhere."""
    if not fence.restricts(machine):
        return ""
    permission = fence.permission
    places = [
        *([f"your working folder ({fence.workdir})"] * (permission.local is PermissionKind.ALL)),
        *([f"the home folder ({machine.home})"] * (permission.user is PermissionKind.ALL)),
        *fence.writable,
    ]
    listed = f"{', '.join(places)} and " if places else ""
    return (
        f"You may write only in {listed}temporary folders ($TMPDIR); a write anywhere else is "
        "refused on purpose, so say what you needed instead of working around it."
    )
