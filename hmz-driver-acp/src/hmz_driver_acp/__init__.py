"""The hmz driver for Agent Client Protocol CLIs. A `Profile` describes one of them."""

from hmz_driver_acp._profile import Launch, Profile

__all__ = ["Launch", "Profile"]
