import os

# Root runs them through test_as_a_user.py instead.
collect_ignore = ["rootless"] if os.geteuid() == 0 else []
