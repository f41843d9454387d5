"""`Sealed`: the folders, variables and scripted model of an isolated test environment."""

import os
import shutil
import socket
import subprocess
import sysconfig
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import NoReturn, Self

from hmz.plugins import CliSetup
from hmz_testkit.model import ScriptedModel
from hmz_testkit.sealed._clis import cli_setups

_SYSTEM_PATH = ("/usr/bin", "/bin", "/usr/sbin", "/sbin")
_LOOPBACK = "127.0.0.1,localhost,::1"
_GIT_CONFIG = """\
[user]
name = Sealed
email = sealed@example.com
[init]
defaultBranch = main
"""


class MissingProgram(Exception):
    """A required program is not on the sealed PATH."""


class Sealed:
    """Sets up throwaway folders and a scripted model for agent CLIs, inside a `with` block.

    Agent CLIs are looked up in the npm prefix that `HMZ_TEST_CLIS` names, and in this Python's
    scripts folder.

    Args:
        model: The scripted model to serve. The default is a new one.

    Attributes:
        variables: The whole environment of a child process. Nothing in it is inherited.
        root: The temporary folder that holds all the others.
        home: `HOME`.
        hmz_home: `HMZ_HOME`.
        project: A git repository with one empty commit.
    """

    root: Path
    home: Path
    hmz_home: Path
    project: Path

    def __init__(self, model: ScriptedModel | None = None) -> None:
        self.model = model or ScriptedModel()
        self.variables: dict[str, str] = {}
        self._cli_path = [sysconfig.get_path("scripts")]
        if clis := os.environ.get("HMZ_TEST_CLIS"):
            prefix = Path(clis).absolute()
            self._cli_path[:0] = [str(prefix / "node_modules/.bin"), str(prefix / "bin")]

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            # A short path, because CLIs put sockets under it and those are limited to 104 bytes.
            folder = tempfile.TemporaryDirectory(prefix="hmz-", ignore_cleanup_errors=True)
            self._make_home(Path(stack.enter_context(folder)).resolve())
            self._refuse_proxied_traffic(stack.enter_context(socket.socket()))
            self.export(MODEL_URL=stack.enter_context(self.model).url)
            for setup in cli_setups().values():
                self.configure(setup)
            self._make_project()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def export(self, **variables: str) -> None:
        """Set variables in the sealed environment."""
        self.variables.update(variables)

    def unset(self, *names: str) -> None:
        """Remove variables from the sealed environment."""
        for name in names:
            self.variables.pop(name, None)

    def configure(self, setup: CliSetup) -> None:
        """Point another CLI at the scripted model: set its variables and write its files."""

        def fill(text: str) -> str:
            return text.replace("$MODEL_URL", self.model.url)

        self.export(**{name: fill(value) for name, value in setup.variables.items()})
        for name, text in setup.files.items():
            (self.home / name).parent.mkdir(parents=True, exist_ok=True)
            (self.home / name).write_text(fill(text), encoding="utf-8")

    def require(self, program: str) -> Path:
        """Return the path of `program` on the sealed PATH.

        A known agent CLI in the system's folders is ignored, because its version is not pinned.

        Raises:
            MissingProgram: It is not installed. The `sealed` fixture skips the test instead, or
                fails it if `CI` is set.
        """
        is_cli = program in cli_setups()
        path = os.pathsep.join(self._cli_path) if is_cli else self.variables["PATH"]
        found = shutil.which(program, path=path)
        if found is None:
            self._report_missing(
                f"{program} is not installed in {path}. "
                "Agent CLIs go in the npm prefix that HMZ_TEST_CLIS names."
            )
        return Path(found)

    def run(
        self, *argv: str | Path, input: str = "", timeout: float = 120, check: bool = False
    ) -> subprocess.CompletedProcess[str]:
        """Run a command in the project with the sealed variables, and capture its output.

        Raises:
            subprocess.TimeoutExpired: It ran for more than `timeout` seconds.
            subprocess.CalledProcessError: `check` is set and it exited with an error.
        """
        return subprocess.run(
            argv,
            cwd=self.project,
            env=self.variables,
            input=input,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=timeout,
            check=check,
        )

    def hmz(
        self, *arguments: str | Path, input: str = "", timeout: float = 120
    ) -> subprocess.CompletedProcess[str]:
        """Run the installed `hmz` command with these arguments, as `run` does."""
        return self.run("hmz", *arguments, input=input, timeout=timeout)

    def _report_missing(self, message: str) -> NoReturn:
        raise MissingProgram(message)

    def _make_home(self, root: Path) -> None:
        self.root, self.home = root, root / "home"
        self.hmz_home, self.project = self.home / "hmz-home", self.home / "project"
        for folder in (self.hmz_home, self.project, root / "tmp"):
            folder.mkdir(parents=True)
        self.export(
            HOME=str(self.home),
            HMZ_HOME=str(self.hmz_home),
            TMPDIR=str(root / "tmp"),
            PATH=os.pathsep.join((*self._cli_path, *_SYSTEM_PATH)),
            LANG="C.UTF-8",
            TERM="dumb",
            DO_NOT_TRACK="1",
        )

    def _refuse_proxied_traffic(self, closed: socket.socket) -> None:
        # Bound but not listening: connections are refused, and nobody else can take the port.
        closed.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{closed.getsockname()[1]}"
        proxies = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), proxy)
        for name, value in (proxies | {"no_proxy": _LOOPBACK}).items():
            self.export(**{name: value, name.upper(): value})

    def _make_project(self) -> None:
        self.configure(CliSetup({"GIT_CONFIG_NOSYSTEM": "1"}, {".gitconfig": _GIT_CONFIG}))
        self.run("git", "init", "--quiet", check=True)
        self.run("git", "commit", "--quiet", "--allow-empty", "--message=Start", check=True)
