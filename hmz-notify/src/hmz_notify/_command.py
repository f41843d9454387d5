"""`hmz notify`."""

import typer

from hmz.flows import InputError
from hmz.plugins import PluginSettings, strip_control_codes
from hmz.sdk import Hmz
from hmz_notify._delivery import deliver
from hmz_notify._messages import Message
from hmz_notify._settings import NotifySettings

_TITLE = "hmz: a test"


def notify() -> None:
    """Send a test notification to each target in [plugins.notify]. Exits 1 if one fails."""
    hmz = Hmz()
    tables = PluginSettings(hmz.settings_file, hmz.settings.plugins)
    variables = {"HMZ_EVENT": "test", "HMZ_TITLE": _TITLE}
    message = Message(_TITLE, "Your runs' notifications will arrive here.", variables)
    deliveries = deliver(message, tables.read("notify", NotifySettings))
    if not deliveries:
        raise InputError(f"set `command` or `urls` under [plugins.notify] in {hmz.settings_file}")
    problems = {delivery.name: delivery.wait() for delivery in deliveries}
    for name, problem in problems.items():
        print(strip_control_codes(f"✗ {name}: {problem}" if problem else f"✓ {name}"))
    raise typer.Exit(int(any(problems.values())))
