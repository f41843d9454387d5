import pytest

from hmz_testkit.conformance import CliUnderTest, DriverSuite, tool

pytestmark = pytest.mark.real


class TestClaude(DriverSuite):
    @pytest.fixture
    def cli(self):
        return CliUnderTest(
            "claude",
            answer="[[tool: StructuredOutput {}]]".format,
            start_loop=tool("CronCreate", cron="0 0 1 1 *", prompt="Again."),
            notify="[[bash: true]]",
            reports_failed_tools=True,
        )
