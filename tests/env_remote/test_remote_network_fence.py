"""The network fence over ssh. The only servers are the test's, on loopback."""

import asyncio
import os
import signal
import sys

import pytest

from hmz.flows import Agent

pytestmark = [
    pytest.mark.real("ssh", "claude"),
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux has namespaces"),
]

FETCH = """\
import sys, urllib.request
for url in sys.argv[1:]:
    try:
        print(urllib.request.urlopen(url, timeout=60).status)
    except OSError as error:
        print(error)
"""


async def answer(reader, writer):
    await reader.readuntil(b"\r\n\r\n")
    writer.write(b"HTTP/1.0 200 OK\r\n\r\n")
    writer.close()


async def test_a_role_has_only_its_hosts_there_also_after_a_lost_connection(
    sealed, runs, ssh, processes, eventually
):
    sealed.require("claude")
    sealed.export(no_proxy="127.0.0.1,127.0.0.2,localhost")
    runs.write_settings("retry_waits = [0, 1, 1]")
    (ssh.workdir / "fetch.py").write_text(FETCH)
    async with await asyncio.start_server(answer, "127.0.0.2", 0) as server:
        listed = f"127.0.0.2:{server.sockets[0].getsockname()[1]}"
        urls = f"http://{listed} http://other.test http://127.0.0.1:{ssh.port}"
        script = (
            f"{sys.executable} fetch.py {urls} >> fetched; "
            "if [ ! -e waiting ]; then touch waiting; sleep 300 & wait; fi"
        )

        async def work(agent, box):
            prompt, session = f"[[bash: {script}]] [[say: done]]", await agent.spawn()
            turn = asyncio.create_task(agent.run(prompt, session=session, env=box))
            await eventually(lambda: turn.done() or (ssh.workdir / "waiting").exists())
            os.kill(processes.descendants(os.getpid(), "ssh")[0], signal.SIGKILL)
            return await turn

        role = type("Role", (Agent,), {"_hosts": (listed,)})
        assert await runs(work, cli="claude", role=role, box=ssh.env) == "done"
    fetched = ["200", "HTTP Error 403: Forbidden", "<urlopen error [Errno 111] Connection refused>"]
    assert (ssh.workdir / "fetched").read_text().splitlines() == fetched * 2
    assert runs.seen("host_refused", "host") == ["other.test:80"]
