import json
import os
import select
import signal
import sys
import threading
import time
from pathlib import Path

from dulwich.repo import Repo

from hmz_flowverse_git._fetcher import FetchError
from hmz_flowverse_git._fetcher.connection import Connection, describe_error
from hmz_flowverse_git._fetcher.files import write_commit
from hmz_flowverse_git._fetcher.revisions import download, resolve_ref


def main() -> None:
    request = json.loads(sys.stdin.readline())
    temp_dir, rev = Path(request["temp_dir"]), request["rev"]
    try:
        connection = Connection(request["url"])
        threading.Thread(
            target=watchdog, args=(connection, request["patience"]), daemon=True
        ).start()
        refs = connection.refs()
        wanted, commit = resolve_ref(refs, rev)
        if commit not in request["cached"]:
            with Repo.init_bare(temp_dir / "repository", mkdir=True) as repository:
                found = download(connection, repository, refs, wanted)
                write_commit(repository, found, temp_dir / "files")
                commit = found.id.decode()
    except FetchError as failure:
        reply(failure.outcome, str(failure))
    except Exception as error:
        reply("unreachable", describe_error(error))
    else:
        reply("fetched", commit)


def reply(outcome: str, text: str) -> None:
    print(json.dumps([outcome, text]), flush=True)


def watchdog(connection: Connection, patience: float) -> None:
    """Kill this process group when hmz exits or the remote is silent for `patience` seconds."""
    try:
        while not select.select([sys.stdin], [], [], min(patience, 1))[0]:
            if time.monotonic() - connection.waiting_since > patience:
                reply("unreachable", f"the remote did not answer for {patience:g} seconds")
                break
    finally:
        os.killpg(os.getpid(), signal.SIGKILL)


main()
