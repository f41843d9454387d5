"""The folders in which a project and a user keep their own flows."""

from pathlib import Path

from hmz.plugins import FlowSource, Place

_FOLDERS = (".hmz/flows", ".humanize/flows")


class LocalFlows(FlowSource):
    """Lists missing folders too, so that hmz can say where a new flow would go."""

    def places(self) -> list[Place]:
        project = [self.services.folder / name for name in _FOLDERS]
        user = [self.services.folders.config / "flows", *(Path.home() / name for name in _FOLDERS)]
        return [
            *(Place("local", folder, rank=10) for folder in project),
            *(Place("user", folder, rank=20) for folder in user),
        ]
