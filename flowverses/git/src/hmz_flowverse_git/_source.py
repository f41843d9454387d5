"""The flow source for git refs and added flowverses. A run keeps each at one commit."""

import threading
from collections import defaultdict
from pathlib import Path

from hmz.flows import InputError
from hmz.plugins import FlowSource, Place, Services
from hmz_flowverse_git._cache import Cache, Unreachable
from hmz_flowverse_git._places import place_of
from hmz_flowverse_git._remotes import Remote, parse_remote
from hmz_flowverse_git._verses import Verse, Verses

_VERSE_PIN = "verse "


class GitFlows(FlowSource):
    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._cache = Cache(services.folders, services.settings)
        # One lock per remote: different spellings of it may be requested concurrently.
        self._fetch_locks: defaultdict[Remote, threading.Lock] = defaultdict(threading.Lock)

    def places(self) -> list[Place]:
        places = []
        for name, verse in self._pinned_verses().items():
            checkout = verse.checkout(self._cache)
            places.append(place_of(name, checkout, self._cache, self.services.notify))
            if not checkout.is_dir():
                self.services.notify(
                    f"the flowverse {name!r} is missing from the cache: fetch it again with "
                    f"`hmz verse update {name} --to {verse.commit}`",
                    "warning",
                )
        return places

    def fetch(self, location: str) -> Path:
        remote = parse_remote(location, self.services.folder)
        pins, pin = self.services.pins, f"git+{remote}"
        with self._fetch_locks[remote]:
            pins[pin] = (
                self._cache.fetch(remote, pins[pin]) if pin in pins else self._fetch_latest(remote)
            )
        return self._cache.checkout(remote, pins[pin])

    def _fetch_latest(self, remote: Remote) -> str:
        try:
            return self._cache.fetch(remote, remote.rev)
        except Unreachable as error:
            commit = self._cache.last_fetched(remote)
            if commit is None:
                raise
            self.services.notify(f"using the cached commit {commit[:12]}: {error}", "warning")
            return commit

    def _pinned_verses(self) -> dict[str, Verse]:
        pins, added = self.services.pins, Verses(self.services.folders)
        for name in added.names():
            if _VERSE_PIN + name not in pins:
                try:
                    pins[_VERSE_PIN + name] = added.read(name).to_json()
                except InputError as error:
                    self.services.notify(str(error), "warning")
        return {
            pin.removeprefix(_VERSE_PIN): Verse.from_json(pins[pin])
            for pin in sorted(pins)
            if pin.startswith(_VERSE_PIN)
        }
