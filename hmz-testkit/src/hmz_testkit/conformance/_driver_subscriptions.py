"""Driver tests: a CLI that is signed in to a subscription, on the stand-in for its vendor."""

import time

import pytest

from hmz.flows import HarnessRefused, HarnessThrottled, ModelUnavailable
from hmz.plugins import events
from hmz_testkit.conformance._harness import DriverHarness
from hmz_testkit.conformance._running_flow import declared
from hmz_testkit.vendors import Vendor, VendorHosts

_TWO_HOURS = 7200
# More than a CLI's own retries, but finite for one that would retry for ever.
_TOKEN_FAILURES = 20


class SubscriptionTests:
    @pytest.fixture
    def vendor(self, harness: DriverHarness) -> Vendor:
        """Return the CLI's vendor, or skip the test."""
        return declared(harness.cli.vendor, "vendor")

    async def test_an_expired_login_is_renewed_and_saved(
        self, harness: DriverHarness, vendor: Vendor, vendor_hosts: VendorHosts
    ) -> None:
        vendor_hosts.sign_in(vendor, expired=True)
        async with harness.running() as live:
            assert await live.turn("[[say: renewed]]") == "renewed"
        renewals = vendor_hosts.renewals
        async with harness.running(exact=False) as live:
            assert await live.turn("[[say: saved]]") == "saved"
        assert vendor_hosts.renewals == renewals > 0

    async def test_a_login_service_that_is_down_is_retried_and_a_revoked_login_is_not(
        self, harness: DriverHarness, vendor: Vendor, vendor_hosts: VendorHosts
    ) -> None:
        def recover_on_retry(event: events.Event) -> None:
            if isinstance(event, events.Retrying):
                vendor_hosts.token_failures = 0

        vendor_hosts.sign_in(vendor, expired=True)
        vendor_hosts.token_failures = _TOKEN_FAILURES
        harness.observers.append(recover_on_retry)
        async with harness.running() as live:
            assert await live.turn("[[say: through]]") == "through"
            vendor_hosts.revoke_login()
            with pytest.raises(HarnessRefused):
                await live.turn("[[say: revoked]]")

    async def test_a_usage_limit_and_a_model_that_the_plan_lacks_are_typed(
        self, harness: DriverHarness, vendor: Vendor, vendor_hosts: VendorHosts
    ) -> None:
        """Neither is taken for a bad login, and the limit comes with its reset time."""
        vendor_hosts.sign_in(vendor)
        async with harness.running() as live:
            vendor_hosts.limit_resets_at = resets_at = int(time.time()) + _TWO_HOURS
            with pytest.raises(HarnessThrottled) as limited:
                await live.turn("[[say: limited]]")
            assert limited.value.resets_at == pytest.approx(resets_at, abs=60)

            vendor_hosts.limit_resets_at = None
            assert await live.turn("[[say: reset]]") == "reset"

            # Every model, because a CLI may try others when it was not given one.
            vendor_hosts.fail = lambda request: vendor.missing_model(request.model)
            with pytest.raises(ModelUnavailable):
                await live.turn("[[say: missing]]")
