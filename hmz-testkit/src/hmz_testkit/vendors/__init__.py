"""A stand-in for the vendors' hosts on loopback, so that CLIs run as if under a subscription."""

from hmz_testkit.vendors._hosts import VendorHosts
from hmz_testkit.vendors._known import CLAUDE, CODEX, KIMI
from hmz_testkit.vendors._vendor import Vendor

__all__ = ["CLAUDE", "CODEX", "KIMI", "Vendor", "VendorHosts"]
