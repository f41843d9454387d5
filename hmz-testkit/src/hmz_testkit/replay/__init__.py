"""Quick driver tests: record a CLI's traffic once, then replay it with no CLI installed.

A test runs the real driver through hmz. In place of the CLI, the recording answers, and
everything that the driver sends is compared with what it sent when it was recorded.
`pytest --hmz-record` runs the same tests on the real CLI, sealed, and rewrites the recordings.
"""

from hmz_testkit.replay._harness import ReplayHarness
from hmz_testkit.replay._player import ReplayMismatch
from hmz_testkit.replay._suite import ReplaySuite

__all__ = ["ReplayHarness", "ReplayMismatch", "ReplaySuite"]
