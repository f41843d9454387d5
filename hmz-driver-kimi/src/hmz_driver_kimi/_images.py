"""Sending images to Kimi, which replaces them with a note unless its model is known to take any."""

import uuid
from collections.abc import Sequence

from hmz.plugins import Image, Json, Machine, failure_for_images
from hmz_driver_kimi._config import Models
from hmz_driver_kimi._server import Server

_HINT = 'add "image_in" to its capabilities in Kimi\'s config.toml'


async def check_takes_images(server: Server, session: str, models: Models) -> None:
    """Raise unless the chosen model takes images. Only this tool shows all that Kimi detects."""
    await server.post(f"/sessions/{session}/profile", {"agent_config": {"model": models.chosen}})
    tools = (await server.get(f"/tools?session_id={session}"))["tools"]
    about = next((one["description"] for one in tools if one["name"] == "ReadMediaFile"), "")
    if "supports image" not in about:
        raise failure_for_images("kimi", models.chosen, _HINT)


async def place_images(machine: Machine, images: Sequence[Image]) -> list[Json]:
    """Return a prompt's parts for `images`. They go by path, as a request is at most 1 MiB."""
    parts: list[Json] = []
    for image in images:
        extension = image.media_type.removeprefix("image/")
        path = f"{machine.run_folder}/kimi-images/{uuid.uuid4().hex}.{extension}"
        await machine.write(path, image.data)
        parts.append({"type": "image", "source": {"kind": "path", "path": path}})
    return parts
