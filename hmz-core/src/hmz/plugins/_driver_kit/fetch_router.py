"""Routing the model requests of a CLI that runs JavaScript, by replacing its `fetch`.

The CLI keeps its own base URL, from which it may choose headers and request formats.
"""

import json
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources
from urllib.parse import quote

from hmz.flows.errors import UnsupportedOperation
from hmz.plugins._driver_kit.files import place_file
from hmz.plugins._driver_kit.first_reading import FirstReading
from hmz.plugins._driver_kit.proxies import no_proxy_for_loopback
from hmz.plugins._drivers import SessionSetup
from hmz.plugins._machines import Machine
from hmz.plugins._processes import communicate
from hmz.plugins._providers import Provider

_MODULE = "fetch_router.mjs"
_REPORT = re.compile(rb"^hmz-route (.*)$", re.MULTILINE)
_PROBE_SECONDS = 120.0


@dataclass(frozen=True, kw_only=True)
class RouteProbe:
    """How to start a CLI so that it begins one model request. See `SessionSetup.launch`."""

    argv: Sequence[str]
    variables: Mapping[str, str | None] = field(default_factory=dict, repr=False)
    writable: Iterable[str] = ()


@dataclass(frozen=True)
class _Route:
    provider: Provider
    key_variables: Sequence[str]
    """The variables that hold the key, including those that the CLI loads from its own files."""


class FetchRouter:
    """Finds a CLI's provider by watching it begin a request, and routes its sessions.

    The driver's own code inside the CLI imports the module that the variable `HMZ_ROUTER` names,
    if that is set, and replaces `fetch` with the module's `intercept(fetch)`.

    A probe runs in an empty folder, so a project's settings never choose where a key goes. Its
    answer is kept, so neither does a change that an agent then makes to the user's settings.
    """

    def __init__(self, probe: Callable[[SessionSetup, Machine], Awaitable[RouteProbe]]) -> None:
        self._probe = probe
        self._found: FirstReading[_Route | str] = FirstReading()
        """A route, or the reason why there is none, for each distinct setup."""
        self._latest: dict[tuple[Machine, str], _Route] = {}

    async def find_provider(self, setup: SessionSetup, machine: Machine) -> Provider:
        """Implement `Driver.find_provider`, with one probe for each distinct setup."""
        # A role with `_clis` has another PATH in each session.
        key = machine, setup.model, frozenset({**setup.variables, "PATH": ""}.items())
        route = await self._found.get(key, lambda: self._find(setup, machine))
        if isinstance(route, str):
            raise UnsupportedOperation(route)
        self._latest[machine, setup.model] = route
        return route.provider

    async def variables(self, setup: SessionSetup, machine: Machine) -> dict[str, str]:
        """Return the variables that send a session to `setup.endpoint`, if it has one."""
        if (endpoint := setup.endpoint) is None:
            return {}
        if (machine, setup.model) not in self._latest:
            await self.find_provider(setup, machine)
        route = self._latest[machine, setup.model]
        key, token = route.provider.api_key or "", endpoint.token or ""
        given = {**machine.variables, **setup.variables}
        with_token = {
            name: given[name].replace(key, token) if key in given.get(name, "") else token
            for name in route.key_variables
        }
        ends = {"from": route.provider.base_url, "to": endpoint.base_url.rstrip("/")}
        return {
            **with_token,
            **no_proxy_for_loopback(given),
            "HMZ_ROUTER": await _place_module(machine),
            "HMZ_ROUTE": json.dumps(ends | {"token": token, "variables": list(with_token)}),
        }

    async def _find(self, setup: SessionSetup, machine: Machine) -> _Route | str:
        bare = SessionSetup(fence=setup.fence, model=setup.model, variables=setup.variables)
        probe = await self._probe(bare, machine)
        # An empty .env ends a CLI's search for one in the folders above.
        folder = (await place_file(machine, ".env", b"")).removesuffix("/.env")
        ours = {"HMZ_ROUTER": await _place_module(machine), "HMZ_ROUTE": None, "PWD": folder}
        process = await bare.launch(
            machine,
            probe.argv,
            cwd=folder,
            variables={**probe.variables, **ours},
            writable=probe.writable,
        )
        # Not through `JsonLines`, which would log the key.
        ended = await communicate(process, b"", _PROBE_SECONDS, probe.argv[0])
        if not (report := _REPORT.search(ended.stdout)):
            return (
                "it began no model request when started outside the project: "
                "check that the model and its key are in your own settings or variables"
            )
        found = json.loads(report[1])
        if "refusal" in found:
            return str(found["refusal"])
        provider = Provider(base_url=found["base_url"], api_key=found.get("api_key"))
        return _Route(provider, found["variables"])


async def _place_module(machine: Machine) -> str:
    source = resources.files(__package__).joinpath(_MODULE).read_bytes()
    return f"file://{quote(await place_file(machine, _MODULE, source))}"
