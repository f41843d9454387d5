"""hmz runs coding agents from flows.

`hmz.flows` is for a flow's author, `hmz.plugins` for a plugin's, and `hmz.sdk` runs flows.
"""
