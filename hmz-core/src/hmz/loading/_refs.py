"""The grammar of refs.

A ref is `:flow`, `[@place/][user/]name[@version][:flow]`, `path[:flow]` or `location[#dir[:flow]]`.
"""

import re
from pathlib import PurePosixPath
from typing import Literal, NamedTuple, NoReturn

from hmz.flows import FlowRefError
from hmz.plugins import without_credentials

_REMOTE = re.compile(r"[a-z][a-z0-9.-]*(\+|://)|[^#]+#")
_NAME = re.compile(r"[^\s:/#@]+")
_NAMED = re.compile(
    rf"(?:@(?P<place>{_NAME.pattern})/)?(?:(?P<user>(?!\.){_NAME.pattern})/)?"
    rf"(?P<name>{_NAME.pattern})(?:@(?P<version>[\^~]?[0-9][0-9A-Za-z.+-]*))?"
)


class Ref(NamedTuple):
    """A parsed ref.

    Attributes:
        kind: Which form it has. A `sibling` ref is `:flow`, in the calling flow's own module.
        target: The name, the path, or the folder inside the remote location.
        flow: The part after the colon, which picks one flow of several.
        place: The `@place` of a name, without the `@`.
        location: The part of a remote ref before `#`.
        version: The version, or range of them, after a name.
        user_name: The whole of `a/b`, which is `@a/b` if there is one, else `b` by the user `a`.
    """

    kind: Literal["sibling", "name", "path", "remote"]
    target: str = ""
    flow: str = ""
    place: str = ""
    location: str = ""
    version: str = ""
    user_name: str = ""


def parse_ref(text: str) -> Ref:
    """Parse a ref, without touching the disk or the network.

    Raises:
        FlowRefError: `text` is not a valid ref.
    """

    def reject(reason: str) -> NoReturn:
        raise FlowRefError(f"{without_credentials(str(text))!r} is not a ref: {reason}")

    def split_flow_name(rest: str) -> tuple[str, str]:
        target, colon, flow = rest.rpartition(":")
        if not colon or "/" in flow or flow.endswith(".py"):
            return rest, ""
        if not _NAME.fullmatch(flow):
            reject("a flow's name must follow its colon")
        return target, flow

    if not isinstance(text, str) or not text.strip() or not text.isprintable():
        reject("give a flow's name, a path or a URL")
    if text[0] not in "./~" and _REMOTE.match(text):
        location, _, inside = text.partition("#")
        folder, flow = split_flow_name(inside)
        if folder.startswith("/") or ".." in PurePosixPath(folder).parts:
            reject("the folder after # must lie inside the repository")
        return Ref("remote", folder.rstrip("/"), flow, location=location)
    target, flow = split_flow_name(text)
    if not target:
        return Ref("sibling", flow=flow)
    if target[0] in "./~" or target.endswith(".py"):
        return Ref("path", target, flow)
    if not (named := _NAMED.fullmatch(target)):
        reject("write NAME, @PLACE/NAME, NAME@1.2.3, or a path that starts with ./")
    place, user, name, version = named.groups(default="")
    user_name = f"{user}/{name}" if user else ""
    if user and not place:
        return Ref("name", name, flow, user, version=version, user_name=user_name)
    return Ref("name", user_name or name, flow, place, version=version)
