"""The supervisor: it starts a machine's processes, and ends them all when its stdin closes.

    hmz ── stdin, stdout ── supervisor ─┬─ keeper ── program ── all that it starts
                                        ├─ keeper ── ...
                                        └─ errand (one read, write or look-up)

These modules are sent as text to a bare Python 3.8 or later, so they import only the standard
library and each other, by relative name. Every run waits for them, so they import little: even
`typing` is left to the type checker. There are no threads, which is what makes forking safe.
"""
