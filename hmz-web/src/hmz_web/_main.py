"""`hmz web`: check the arguments, print the URL, and serve until interrupted."""

import os
import stat
import sys
import threading
import webbrowser
from contextlib import suppress
from typing import Annotated

import typer

from hmz.sdk import Hmz
from hmz_web._guards.hosts import AllowedHosts
from hmz_web._guards.tokens import Tokens

# Where these are unset, Python would start a text browser in this terminal.
_DESKTOP_VARIABLES = ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")


def web(
    port: Annotated[
        int,
        typer.Option(min=0, max=65535, metavar="N", help="The port. 0 takes any that is free."),
    ] = 0,
    no_open: Annotated[bool, typer.Option("--no-open", help="Do not open a browser.")] = False,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(metavar="HOST", help="Also answer to this name, which a tunnel gives it."),
    ] = None,
) -> None:
    """Look over, answer, steer and start runs in a browser. It listens on loopback only."""
    hosts, tokens, hmz = AllowedHosts(allow_host or ()), Tokens(), Hmz()

    from hmz_web._app import create_app
    from hmz_web._server import create_server, listen

    with listen(port) as listener, suppress(KeyboardInterrupt):
        app = create_app(hmz, tokens, hosts)
        address = "http://{}:{}".format(*listener.getsockname())
        typer.echo(f"{address}/?token={tokens.lasting}")
        if stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode):
            typer.echo("hmz: warning: stdout is a file, so an agent may read the token", err=True)
        typer.echo("Anyone with this URL can run agents as you. Ctrl+C stops serving.", err=True)
        if not no_open:
            _open_browser(address, tokens)
        create_server(app).run([listener])


def _open_browser(address: str, tokens: Tokens) -> None:
    if sys.platform == "darwin" or any(map(os.environ.get, _DESKTOP_VARIABLES)):
        # Every process can read the browser's command line, so its token works only once.
        url = f"{address}/?token={tokens.issue_one_use()}"
        threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
