import json
import os
import select
import signal
import sys
import threading
import time
from pathlib import Path

from dulwich.repo import Repo

from hmz_flowverse_git._fetcher import Failure
from hmz_flowverse_git._fetcher.connection import Connection, explain
from hmz_flowverse_git._fetcher.files import write_commit
from hmz_flowverse_git._fetcher.revisions import advertised, download


def main() -> None:
    order = json.loads(sys.stdin.readline())
    draft, rev = Path(order["draft"]), order["rev"]
    try:
        connection = Connection(order["url"])
        threading.Thread(target=watch, args=(connection, order["patience"]), daemon=True).start()
        refs = connection.refs()
        wanted, commit = advertised(refs, rev)
        if commit not in order["cached"]:
            with Repo.init_bare(draft / "repository", mkdir=True) as repository:
                found = download(connection, repository, refs, wanted)
                write_commit(repository, found, draft / "files")
                commit = found.id.decode()
    except Failure as failure:
        answer(failure.outcome, str(failure))
    except Exception as error:
        answer("unreachable", explain(error))
    else:
        answer("fetched", commit)


def answer(outcome: str, text: str) -> None:
    print(json.dumps([outcome, text]), flush=True)


def watch(connection: Connection, patience: float) -> None:
    """End this whole session once hmz has gone, or the remote has been silent for too long."""
    try:
        while not select.select([sys.stdin], [], [], min(patience, 1))[0]:
            if time.monotonic() - connection.waiting_since > patience:
                answer("unreachable", f"no answer came for {patience:g} seconds")
                break
    finally:
        os.killpg(os.getpid(), signal.SIGKILL)


main()
