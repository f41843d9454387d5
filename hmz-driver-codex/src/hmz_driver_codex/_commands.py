"""Ending the commands of some threads, in a server that goes on serving others."""

from collections.abc import Collection
from contextlib import suppress

from hmz.flows.errors import EnvError
from hmz_driver_codex._server import Server

# Codex marks each command with its thread, and the mark is inherited through `setsid`.
# The brackets keep the search from finding itself.
_KILL_MARKED = r"""
mark="CODEX_THREAD_I[D]=($1)"
for round in 1 2 3 4 5; do
    if [ -e /proc/self/environ ]; then
        pids=$(grep -lsE "$mark" /proc/[0-9]*/environ | cut -d/ -f3)
    else
        pids=$(ps axeww -o pid= -o command= | awk -v mark="$mark" '$0 ~ mark { print $1 }')
    fi
    [ -n "$pids" ] || break
    kill -9 $pids
done
"""
_SECONDS = 3


async def end_commands(server: Server, threads: Collection[str]) -> None:
    for thread in threads:
        await server.attempt("thread/backgroundTerminals/clean", threadId=thread)
    # A server that has ended took every command with it.
    if threads and server.failure is None:
        argv = ["/bin/sh", "-c", _KILL_MARKED, "hmz", "|".join(threads)]
        with suppress(EnvError):
            await server.launcher.machine.run(argv, cwd="/", timeout=_SECONDS)
