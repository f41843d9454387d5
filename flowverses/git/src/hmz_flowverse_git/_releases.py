"""The releases that an index lists, and choosing among them. Nothing here uses the network."""

import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from hmz.flows import FlowNotFound
from hmz_flowverse_git._manifests import FLOW_NAME, Release, read_manifest
from hmz_flowverse_git._versions import best_first, is_range, is_version

_MAX_RELEASES_FETCHED = 100
_MAX_VERSIONS_SHOWN = 10


class Releases:
    """Reads each manifest in `folder` when it is first needed.

    Args:
        verse: The index's name, for messages.
        warn: Told of a broken manifest that is passed over.
    """

    def __init__(self, verse: str, folder: Path, warn: Callable[[str], None]) -> None:
        self._verse = verse
        self._folder = folder
        self._warn = warn
        self._read: dict[tuple[str, str], Release | str] = {}
        self._chosen: dict[tuple[str, str], Release] = {}
        self._warned: set[str] = set()

    @cached_property
    def files(self) -> dict[str, dict[str, Path]]:
        """Each flow's manifests, by the name of their folder."""
        files: dict[str, dict[str, Path]] = {}
        for name, file in self._all_files:
            if FLOW_NAME.fullmatch(name):
                files.setdefault(name, {})[file.parent.name] = file
        return files

    def warn_of_all_broken(self) -> None:
        """Warn of every broken manifest, except where `choose` fails with the same words."""
        for name, file in self._all_files:
            if name not in self.files:
                self._warn_once(self._broken(file, "its folder's name cannot be a flow's"))
        for name, versions in self.files.items():
            problems = [one for at in versions if isinstance(one := self.read(name, at), str)]
            for problem in problems if len(problems) < len(versions) else ():
                self._warn_once(problem)

    def read(self, name: str, version: str) -> Release | str:
        """Return a release, or what is wrong with its manifest."""
        if (name, version) not in self._read:
            file = self.files[name][version]
            try:
                self._read[name, version] = read_manifest(file, name, version)
            except ValueError as error:
                self._read[name, version] = self._broken(file, str(error))
        return self._read[name, version]

    def choose(self, name: str, wanted: str = "") -> Release:
        """Return the newest sound release in the range `wanted`, or raise `FlowNotFound`."""
        if (name, wanted) in self._chosen:
            return self._chosen[name, wanted]
        if name not in self.files:
            raise FlowNotFound(f"@{self._verse} lists no flow called {name!r}")
        if not is_range(wanted):
            raise FlowNotFound(f"{wanted!r} is not a version or a range, such as 1.2.0 or ^1.2")
        versions = [version for version in self.files[name] if is_version(version)]
        problems: list[str] = []
        for version in best_first(versions, wanted) if versions else self.files[name]:
            if isinstance(found := self.read(name, version), Release):
                for problem in problems:
                    self._warn_once(problem)
                return self._chosen.setdefault((name, wanted), found)
            problems.append(found)
        listed = ", ".join(best_first(versions)[:_MAX_VERSIONS_SHOWN])
        raise FlowNotFound(
            "; ".join(problems) or f"@{self._verse} has no {name} in {wanted!r}: it lists {listed}"
        )

    def with_dependencies(self, release: Release) -> list[Release]:
        """Return all that `release` needs, and then itself.

        Raises:
            FlowNotFound: A dependency is missing, no version is in its range, or there is a cycle.
        """
        done: dict[str, Release] = {}

        def visit(chain: list[Release]) -> None:
            if len(done) + len(chain) > _MAX_RELEASES_FETCHED:
                raise FlowNotFound(f"{release} needs over {_MAX_RELEASES_FETCHED} flows")
            for name, wanted in chain[-1].dependencies.items():
                path = " -> ".join([*map(str, chain), name])
                if any(one.name == name for one in chain):
                    raise FlowNotFound(f"the dependencies of {release} form a cycle: {path}")
                try:
                    needed = self.choose(name, wanted)
                except FlowNotFound as error:
                    raise FlowNotFound(f"a dependency is unmet ({path}): {error}") from None
                if str(needed) not in done:
                    visit([*chain, needed])
            done[str(chain[-1])] = chain[-1]

        visit([release])
        return list(done.values())

    @cached_property
    def _all_files(self) -> list[tuple[str, Path]]:
        tops = [top for top in _subfolders([self._folder]) if not (top / "__init__.py").exists()]
        versions = _subfolders(tops)
        files = (folder / "flow.yaml" for folder in versions + _subfolders(versions))
        return sorted(
            (file.parents[1].relative_to(self._folder).as_posix(), file)
            for file in files
            if os.path.lexists(file)
        )

    def _broken(self, file: Path, reason: str) -> str:
        return (
            f"{str(file.relative_to(self._folder.parent))!r} in @{self._verse} is broken: {reason}"
        )

    def _warn_once(self, problem: str) -> None:
        if problem not in self._warned:
            self._warned.add(problem)
            self._warn(problem)


def _subfolders(folders: list[Path]) -> list[Path]:
    # Symlinks are left out: a few that lead back up would multiply at each level.
    paths = (path for folder in folders for path in folder.glob("*"))
    return [path for path in paths if not path.is_symlink() and path.is_dir()]
