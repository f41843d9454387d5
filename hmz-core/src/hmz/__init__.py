"""hmz runs coding agents from flows.

Import `hmz.flows` to write a flow, `hmz.plugins` to write a plugin, and `hmz.sdk` to run flows.
"""

import logging

# Without a handler, Python would print this package's warnings to stderr.
logging.getLogger("hmz").addHandler(logging.NullHandler())
