"""The supervisor: starts a machine's processes, and stops them all when its stdin closes.

    hmz ── stdin, stdout ── supervisor ─┬─ subreaper ── program ── its descendants
                                        ├─ subreaper ── ...
                                        └─ file operation (one read, write or lookup)

These modules are sent as text to a bare Python 3.8 or later, so they import only the standard
library and, by relative import, each other. Every run waits for them to load, so they import as
little as possible: even `typing` is imported only for the type checker. They use no threads, so
forking is safe.
"""
