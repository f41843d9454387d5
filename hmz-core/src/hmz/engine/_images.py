"""Reading and checking the images of a prompt."""

import os
import posixpath
import re
from collections.abc import Sequence

from hmz.flows import CapabilityNotGranted, ImagesAgentMixin, InputError
from hmz.plugins import AgentRole, Image, Workspace, limits

_MEDIA_TYPES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
}


async def read_images(
    given: Sequence[object], role: AgentRole, workspace: Workspace
) -> tuple[Image, ...]:
    """Return the images that `given` holds as bytes, or names as paths in `workspace`.

    Raises:
        CapabilityNotGranted: The role does not declare `ImagesAgentMixin`.
        EnvFileNotFound: There is no such file.
        InputError: One is too large, or is not an image.
    """
    if ImagesAgentMixin not in role.mixins:
        raise CapabilityNotGranted(
            f"{role.name!r} was not granted images: add ImagesAgentMixin to the role's type"
        )
    if isinstance(given, str | bytes | os.PathLike):
        raise TypeError("images is a list of paths or bytes: put the one image in a list")
    images = [await _read(one, f"images[{index}]", workspace) for index, one in enumerate(given)]
    _check_size("the set of images", sum(len(one.data) for one in images), limits.ALL_IMAGES_BYTES)
    return tuple(images)


async def _read(given: object, name: str, workspace: Workspace) -> Image:
    if isinstance(given, bytes | bytearray | memoryview):
        data = bytes(given)
    elif isinstance(given, str | os.PathLike):
        name, machine = os.fspath(given), workspace.machine
        folder = machine.home if name.startswith("~/") else workspace.workdir
        data = await machine.read(posixpath.join(folder, name.removeprefix("~/")))
    else:
        raise TypeError(f"{name} must be a path or bytes, not {type(given).__name__}")
    _check_size(name, len(data), limits.IMAGE_BYTES)
    for media_type, signature in _MEDIA_TYPES.items():
        if re.match(signature, data, re.DOTALL):
            return Image(data, media_type)
    raise InputError(f"{name} is not a PNG, JPEG, GIF or WebP image")


def _check_size(name: str, size: int, limit: int) -> None:
    if size > limit:
        most = f"{limit / limits.MIB:g} MiB"
        raise InputError(f"{name} is too large: it has {size:,} bytes, and the limit is {most}")
