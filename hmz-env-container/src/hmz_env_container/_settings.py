"""The `[plugins.container]` table, and the named tables inside it."""

import os
import re
from dataclasses import replace
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from hmz.flows import InputError
from hmz.plugins import EnvRequest, PluginSettings, suggest
from hmz_env_container._mounts import Mount

OFFLINE = "offline"
_TABLE = "container"
# It cannot be read as an option, nor as one of Podman's transports with a path.
_IMAGE = re.compile(r"\w[\w.-]*(:\d+)?(/\w[\w.-]*)*(:\w[\w.-]*)?(@sha256:[0-9a-f]{64})?", re.ASCII)
_MOUNT = re.compile(r"(?P<source>[/~][^:\0]*)(:(?P<target>/[^:\0]*))?(:(?P<mode>ro|rw))?")


def _check_mount(text: str) -> str:
    if not _MOUNT.fullmatch(text):
        raise ValueError("write PATH[:PATH_INSIDE][:rw], with paths that start with / or ~")
    return text


class ContainerSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    image: str = ""
    network: Annotated[str, Field(pattern=r"^(\w[\w.:=,-]*)?$")] = ""
    mounts: tuple[Annotated[str, AfterValidator(_check_mount)], ...] = ()
    variables: tuple[str, ...] = ()
    options: tuple[Annotated[str, Field(pattern=r"^-[^\x00\n]+$")], ...] = ()

    @property
    def is_offline(self) -> bool:
        return self.network == "none"

    def extra_mounts(self, role: str) -> list[Mount]:
        """Return `mounts`. Raise `InputError` if one does not exist."""
        mounts = []
        for parts in filter(None, map(_MOUNT.fullmatch, self.mounts)):
            source = os.path.abspath(os.path.expanduser(parts["source"]))
            if not os.path.exists(source):
                raise InputError(f"{role}: {source}, in the container's `mounts`, does not exist")
            mounts.append(Mount(source, parts["target"] or source, parts["mode"] == "rw"))
        return mounts


def settings_for(kind: str, request: EnvRequest, all_settings: PluginSettings) -> ContainerSettings:
    """Return the shared settings, with the role's image and then the named table over them.

    Raises:
        InputError: The settings are invalid, lack that table, or lead to no image.
    """
    role, name = request.role, request.where
    table = all_settings.tables.get(_TABLE, {})
    named = {key: value for key, value in table.items() if isinstance(value, dict)}
    if name and name not in (*named, OFFLINE):
        raise InputError(
            f"{role}: there is no [plugins.{_TABLE}.{name}] in {all_settings.file}: "
            f"{suggest(name, [*named, OFFLINE])}"
        )

    def read(key: str, values: object) -> dict[str, object]:
        settings = replace(all_settings, tables={key: values}).read(key, ContainerSettings)
        return settings.model_dump(exclude_unset=True)

    merged = read(_TABLE, {key: table[key] for key in table.keys() - named})
    merged |= {"image": request.image} if request.image else {}
    merged |= read(f"{_TABLE}.{name}", named.get(name, {}))
    merged |= {"network": "none"} if name == OFFLINE else {}
    settings = ContainerSettings.model_validate(merged)
    if not settings.image:
        raise InputError(
            f"{role}: {kind} needs an image: set `image` under [plugins.{_TABLE}], in "
            f".hmz/config.toml or {all_settings.file}"
        )
    if not _IMAGE.fullmatch(settings.image):
        raise InputError(f"{role}: {settings.image!r} is not an image: write [REGISTRY/]NAME[:TAG]")
    return settings
