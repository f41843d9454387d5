"""The flow source for the project's and the user's own flow folders."""

from pathlib import Path

from hmz.plugins import FlowSource, Place

_FOLDERS = (".hmz/flows", ".humanize/flows")


class LocalFlows(FlowSource):
    """Lists the flow folders, even missing ones, so that hmz can say where a new flow goes."""

    def places(self) -> list[Place]:
        project = [self.services.folder / name for name in _FOLDERS]
        user = [self.services.folders.config / "flows", *(Path.home() / name for name in _FOLDERS)]
        return [
            *(Place("local", folder, rank=10) for folder in project),
            *(Place("user", folder, rank=20) for folder in user),
        ]
