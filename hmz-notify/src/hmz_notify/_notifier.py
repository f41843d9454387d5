"""The observer that sends a run's notifications."""

import os
import threading

import anyio.to_thread

from hmz.plugins import RunObserver, Services, events
from hmz_notify._delivery import Delivery, deliver
from hmz_notify._messages import Composer
from hmz_notify._settings import NotifySettings

_MAX_PENDING = 8


class Notifier(RunObserver):
    """Sends in the background. Whatever goes wrong there is a warning, given once."""

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._settings = services.settings.read("notify", NotifySettings)
        self._composer = Composer(self._settings.on)
        # A run adds its worktree's programs to PATH later, and an agent can write those.
        self._variables = dict(os.environ)
        self._pending: list[threading.Thread] = []
        self._warnings: set[str] = set()

    def observe(self, event: events.Event) -> None:
        if (message := self._composer.message_for(event)) is None:
            return
        self._pending = [thread for thread in self._pending if thread.is_alive()]
        if len(self._pending) >= _MAX_PENDING and not isinstance(event, events.RunEnded):
            self._warn(f"some were left out, since {_MAX_PENDING} were still being sent")
            return
        try:
            deliveries = deliver(message, self._settings, self._variables)
        except OSError as error:
            self._warn(f"cannot start a sender: {error.strerror}")
        else:
            self._pending.append(threading.Thread(target=self._wait, args=[deliveries]))
            self._pending[-1].start()

    async def aclose(self) -> None:
        for thread in self._pending:
            await anyio.to_thread.run_sync(thread.join)

    def _wait(self, deliveries: list[Delivery]) -> None:
        for delivery in deliveries:
            if problem := delivery.wait():
                self._warn(f"{delivery.name} failed: {problem}. `hmz notify` tries it")

    def _warn(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            self.services.notify(f"notifications: {text}", "warning")
