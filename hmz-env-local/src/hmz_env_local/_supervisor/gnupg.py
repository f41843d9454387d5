"""Lets gpg sign inside the fence. It must write locks and sockets in its home folder."""

from __future__ import annotations

import os
from contextlib import suppress

from . import folders

_COPIED = (
    *("gpg.conf", "gpgsm.conf", "gpg-agent.conf", "common.conf", "scdaemon.conf", "trustlist.txt"),
    *("pubring.kbx", "pubring.gpg", "public-keys.d/pubring.db", "trustdb.gpg"),
)
_PRIVATE_KEYS, _AGENT_SOCKET = "private-keys-v1.d", "S.gpg-agent"


def make_home(folder: str, usual: str, is_default: bool) -> None:
    """Make `folder` a writable stand-in for the gpg home `usual`, unless it exists.

    Settings and public keys are copied. Private keys are only linked, as is the socket of the
    user's agent, which may hold their passphrase. If no agent answers there, gpg starts its own.
    """
    if os.path.lexists(folder):
        return
    # Built aside, because another process with the same fence may be starting too.
    draft = f"{folder}-{os.urandom(4).hex()}"
    os.mkdir(draft, 0o700)
    for name in _COPIED:
        with suppress(OSError), open(os.path.join(usual, name), "rb") as original:
            os.makedirs(os.path.dirname(os.path.join(draft, name)), 0o700, exist_ok=True)
            with open(os.path.join(draft, name), "wb") as copy:
                copy.write(original.read())
    os.symlink(os.path.join(usual, _PRIVATE_KEYS), os.path.join(draft, _PRIVATE_KEYS))
    for place in (_socket_folder(usual, is_default), usual):
        if os.path.exists(os.path.join(place, _AGENT_SOCKET)):
            os.symlink(os.path.join(place, _AGENT_SOCKET), os.path.join(draft, _AGENT_SOCKET))
            break
    try:
        os.rename(draft, folder)
    except OSError:
        folders.remove(draft)


def _socket_folder(home: str, is_default: bool) -> str:
    """Return where gpg keeps the sockets for `home` on a machine that has /run/user."""
    folder = f"/run/user/{os.getuid()}/gnupg"
    if is_default:
        return folder
    import base64
    import hashlib

    digest = base64.b32encode(hashlib.sha1(os.fsencode(home)).digest()[:15]).decode()
    z_base_32 = str.maketrans(
        "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567", "ybndrfg8ejkmcpqxot1uwisza345h769"
    )
    return f"{folder}/d.{digest.translate(z_base_32)}"
