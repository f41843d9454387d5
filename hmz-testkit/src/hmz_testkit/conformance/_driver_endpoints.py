"""Driver tests: sending each session's model requests to an endpoint of its own."""

import asyncio
from dataclasses import replace
from urllib.parse import urlsplit

import psutil
import pytest

from hmz.flows import FlowCancelled, Session
from hmz.plugins import (
    Conversation,
    Driver,
    Machine,
    ModelEndpoint,
    Provider,
    Services,
    SessionSetup,
    implementation_of,
)
from hmz_testkit.conformance._harness import DriverHarness, DriverRun
from hmz_testkit.conformance._running_flow import declared, skip_undeclared
from hmz_testkit.model import ModelRequest
from hmz_testkit.sealed import CliSetup
from hmz_testkit.sealed._clis import cli_setups
from hmz_testkit.vendors import VendorHosts

_KEY = "the-users-own-key"


class Router:
    """Gives each conversation that a harness opens an endpoint: a new path on the scripted model.

    Attributes:
        is_on: Whether conversations that are opened from now on get one.
        providers: What the driver's `find_provider` has returned, oldest first.
        endpoints: The endpoints given so far, oldest first.
    """

    def __init__(self, harness: DriverHarness) -> None:
        self.is_on = True
        self.providers: list[Provider] = []
        self.endpoints: list[ModelEndpoint] = []
        self._model = harness.sealed.model
        self._implementation = implementation_of(harness.spec.name, harness.spec.implementation)
        harness.replace_driver(self._make_driver)

    def requests_to(self, endpoint: ModelEndpoint) -> list[ModelRequest]:
        """Return the requests that have arrived at `endpoint`."""
        path = urlsplit(endpoint.base_url).path
        return [one for one in self._model.requests if one.path.startswith(f"{path}/")]

    def _make_driver(self, services: Services) -> Driver:
        driver: Driver = self._implementation(services)
        open_unrouted = driver.open

        async def open_routed(setup: SessionSetup, machine: Machine) -> Conversation:
            if self.is_on:
                provider = await driver.find_provider(setup, machine)
                setup = replace(setup, endpoint=self._endpoint_for(provider))
            return await open_unrouted(setup, machine)

        driver.open = open_routed  # type: ignore[method-assign]
        return driver

    def _endpoint_for(self, provider: Provider) -> ModelEndpoint:
        number = len(self.endpoints)
        endpoint = ModelEndpoint(
            base_url=f"{self._model.url}/routed-{number}{urlsplit(provider.base_url).path}",
            token=provider.api_key and f"routed-token-{number}",
        )
        self.providers.append(provider)
        self.endpoints.append(endpoint)
        return endpoint


class EndpointTests:
    @pytest.fixture
    def router(self, harness: DriverHarness) -> Router:
        """Return a `Router` for the harness, or skip the test if there is no `find_provider`."""
        driver = implementation_of(harness.spec.name, harness.spec.implementation)
        if getattr(driver, "find_provider", None) in (None, Driver.find_provider):
            skip_undeclared("find_provider")
        return Router(harness)

    async def test_each_session_sends_everything_to_its_endpoint_and_never_sees_the_key(
        self, harness: DriverHarness, router: Router
    ) -> None:
        """Neither the token nor the URL is on a command line, or in one of the user's files."""
        settings = _give_the_key_a_value_of_its_own(harness)
        script = "[[bash: env > variables; cat /proc/$PPID/environ >> variables]]"
        if any("Subagent" in mixin.__name__ for mixin in harness.spec.mixins):
            script += harness.cli.subagent("Count the walruses.")
        async with harness.running() as live:
            other = await live.agent.spawn()
            await asyncio.gather(live.turn(f"A beluga. {script}"), live.turn("A narwhal.", other))
            commands = [" ".join(one.info["cmdline"] or ()) for one in _processes()]
            assert not [one for one in commands if "/routed-" in one or "routed-token-" in one]

        provider, requests = router.providers[0], harness.sealed.model.requests
        assert provider.base_url.startswith(harness.sealed.model.url)
        assert provider.api_key
        assert sum(len(router.requests_to(one)) for one in router.endpoints) == len(requests)
        for endpoint in router.endpoints:
            sent = router.requests_to(endpoint)
            assert all(_credentials(one) == {endpoint.token} for one in sent)
            words = {w for w in ("beluga", "narwhal") for one in sent if one.mentions(f"A {w}.")}
            assert len(words) <= 1, "two sessions shared an endpoint"
        variables = (harness.project / "variables").read_text(errors="replace")
        assert "PATH=" in variables
        assert _KEY not in variables
        for name in settings:
            assert "routed-" not in (harness.sealed.home / name).read_text()

    @pytest.mark.parametrize("starts_routed", [True, False])
    async def test_a_session_goes_on_with_another_endpoint_or_with_none(
        self, harness: DriverHarness, router: Router, starts_routed: bool
    ) -> None:
        """A run may be resumed with or without the gateway, however it was started."""
        harness.needs("resumes")

        async def check_turn(live: DriverRun, session: Session) -> None:
            await live.turn("And now?", session)
            assert harness.model.was_told("beluga")
            last = harness.sealed.model.agent_requests[-1]
            if router.is_on:
                assert last in router.requests_to(router.endpoints[-1])
                assert _credentials(last) == {router.endpoints[-1].token}
            else:
                assert "routed-" not in f"{last.path} {last.headers}"

        for run, router.is_on in enumerate((starts_routed, not starts_routed, starts_routed)):
            with pytest.raises(FlowCancelled):  # noqa: PT012
                async with harness.running(resume=run > 0, exact=run == 0) as live:
                    assert live.ctx.state is not None
                    if run == 0:
                        live.ctx.state["kept"] = live.session
                        await live.turn(harness.cli.remember("beluga"))
                    else:
                        await check_turn(live, live.ctx.state["kept"])
                    if run < 2 and harness.declares("forks"):
                        await check_turn(live, await live.agent.fork(live.ctx.state["kept"]))
                    raise FlowCancelled

    async def test_a_login_is_sent_to_the_endpoint(
        self, harness: DriverHarness, router: Router, vendor_hosts: VendorHosts
    ) -> None:
        vendor = declared(harness.cli.vendor, "vendor")
        vendor_hosts.sign_in(vendor)
        async with harness.running() as live:
            assert await live.turn("[[say: routed]]") == "routed"
        provider, requests = router.providers[-1], harness.sealed.model.requests
        assert provider.api_key is None
        assert urlsplit(provider.base_url).hostname in vendor.hosts
        assert router.requests_to(router.endpoints[-1]) == requests
        assert all(map(_credentials, requests))


def _give_the_key_a_value_of_its_own(harness: DriverHarness) -> list[str]:
    """Tell this CLI's key from every other "scripted", and return the CLI's settings files."""
    setup = cli_setups().get(harness.spec.program or harness.spec.name, CliSetup())
    keys = [name for name in setup.variables if name.endswith(("_KEY", "_TOKEN"))]
    harness.sealed.export(**dict.fromkeys(keys, _KEY))
    return list(setup.files)


def _credentials(request: ModelRequest) -> set[str]:
    values = (request.headers.get(name, "") for name in ("authorization", "x-api-key"))
    return {value.removeprefix("Bearer ") for value in values if value}


def _processes() -> list[psutil.Process]:
    mine = {one.pid for one in psutil.Process().children(recursive=True)}
    return [one for one in psutil.process_iter(["cmdline"]) if one.pid in mine]
