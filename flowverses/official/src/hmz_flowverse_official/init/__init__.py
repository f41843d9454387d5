"""`hmz init`: writing a project's settings from what its files say."""

from hmz_flowverse_official.init._command import init

__all__ = ["init"]
