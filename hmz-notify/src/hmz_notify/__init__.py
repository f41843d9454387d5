"""Notifications from runs of hmz, through a command or Apprise."""
