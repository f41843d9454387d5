"""An index of flows as a catalog: each release is fetched when it is first used."""

import hashlib
import os
import threading
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from pathlib import Path

from hmz.flows import FlowNotFound, FlowRefError
from hmz.plugins import CatalogEntry, FlowCatalog, Level
from hmz_flowverse_git._cache import Cache
from hmz_flowverse_git._layout import flow_files_in, single_flow_in
from hmz_flowverse_git._manifests import Release
from hmz_flowverse_git._releases import Releases


class Index(FlowCatalog):
    """Keeps each release in a folder of its own, `[USER+]NAME/VERSION/DIGEST/NAME`.

    So a flow has its listed name whatever its repository calls it, and a flow's path tells which
    release it is, even where several share a commit.
    """

    def __init__(
        self,
        verse: str,
        folder: Path,
        cache: Cache,
        notify: Callable[[str, Level], None],
    ) -> None:
        self._releases = Releases(verse, folder, lambda text: notify(text, "warning"))
        self._root = cache.releases(verse)
        self._cache = cache
        self._notify = notify
        self._fetch_lock = threading.Lock()

    def names(self) -> Collection[str]:
        return self._releases.files.keys()

    def entries(self) -> Iterator[CatalogEntry]:
        self._releases.warn_of_all_broken()
        for name, files in self._releases.files.items():
            entry = CatalogEntry(name=name, path=max(files.values()))
            try:
                release = self._releases.choose(name)
                entry = CatalogEntry(
                    name=name,
                    path=files[release.version],
                    version=release.version,
                    description=release.description,
                )
                self._releases.with_dependencies(release)
            except FlowNotFound as error:
                entry = replace(entry, problem=str(error))
            yield entry

    def holds(self, path: Path) -> bool:
        return path.is_relative_to(self._root)

    def is_fetched(self, name: str, version: str, caller: Path | None) -> bool:
        return all(self._folder(one).is_dir() for one in self._needed(name, version, caller))

    def fetch(self, name: str, version: str, caller: Path | None) -> Path:
        needed = self._needed(name, version, caller)
        for release in needed:
            if not self._folder(release).is_dir():
                with self._fetch_lock:
                    self._install(release)
        path = _flow_in(self._folder(needed[-1]))
        if path is None:
            raise FlowNotFound(
                f"{needed[-1]} has no flow in {str(needed[-1].subdir)!r} of {needed[-1].remote}: "
                "its subdir needs an __init__.py, or a single .py file"
            )
        return path

    def _needed(self, name: str, version: str, caller: Path | None) -> list[Release]:
        if not version and caller and (asking := self._release_at(caller)):
            version = asking.version if asking.name == name else asking.dependencies.get(name, "")
        return self._releases.with_dependencies(self._releases.choose(name, version))

    def _install(self, release: Release) -> None:
        if self._folder(release).is_dir():
            return
        self._notify(f"fetching {release} from {release.remote} at {release.commit[:12]}", "info")
        try:
            commit = self._cache.fetch(release.remote, release.commit)
            checkout = self._cache.checkout(release.remote, commit).resolve()
            source = Path(os.path.realpath(checkout / release.subdir))
            if not (source.is_relative_to(checkout) and os.path.isdir(source)):
                raise FlowNotFound(
                    f"its subdir {str(release.subdir)!r} is no folder of that commit"
                )
            self._cache.copy(source, self._folder(release))
        except (FlowNotFound, FlowRefError) as error:
            raise FlowNotFound(f"{release}: {error}") from None

    def _folder(self, release: Release) -> Path:
        # An index can be rewritten, so a version alone does not say which files it has.
        digest = hashlib.sha256(ascii((release.commit, str(release.subdir))).encode()).hexdigest()
        versions = self._root / release.name.replace("/", "+")
        return versions / release.version / digest[:24] / release.name.rpartition("/")[2]

    def _release_at(self, path: Path) -> Release | None:
        if not self.holds(path):
            return None
        folder, version, *_ = path.relative_to(self._root).parts
        name = folder.replace("+", "/")
        if version not in self._releases.files.get(name, ()):
            return None
        release = self._releases.read(name, version)
        return release if isinstance(release, Release) else None


def _flow_in(folder: Path) -> Path | None:
    """Return the flow in a release's folder, which may be laid out as a flowverse is."""
    if not (folder / "__init__.py").is_file() and (
        path := flow_files_in(folder / "flows").get(folder.name)
    ):
        return path
    return single_flow_in(folder)
