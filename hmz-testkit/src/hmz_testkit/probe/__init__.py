"""The probe of `hmz doctor --probe`: one scripted turn on a real CLI, under the real fence."""

from hmz_testkit.probe._diagnosis import probe

__all__ = ["probe"]
