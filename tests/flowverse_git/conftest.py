import base64
import getpass
import socket
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from hmz.cli import main
from hmz.plugins import events
from hmz.sdk import Hmz

FLOW = """\
from pathlib import Path

from hmz.flows import AgentCollection, EnvCollection, FlowParams, flow, load

@flow(agents=AgentCollection, envs=EnvCollection, params=FlowParams, resumable=True)
async def {name}(task, *, agents, envs, params, ctx):
    if Path("broken").exists():
        raise LookupError
    return {result}
"""


class Origin:
    """A repository of flows. `@v1`, `@light` and `@fix/old` are at its first commit of two."""

    def __init__(self, sealed):
        self.folder = sealed.home / "served/verse.git"
        self.url = f"file://{self.folder}"
        self._variables = dict(sealed.variables)
        (self.folder / "flows").mkdir(parents=True)
        self.sh("git init -q")
        self.write("relay", "await load(task)(task, agents={}, envs={}, params={})")
        self.first = self.publish("one")
        self.sh("git tag -am Release v1; git tag light; git branch fix/old")
        self.second = self.publish("two")

    def sh(self, script):
        return subprocess.check_output(
            ["sh", "-ec", script], cwd=self.folder, env=self._variables, text=True
        ).strip()

    def write(self, name, result):
        (self.folder / f"flows/{name}.py").write_text(FLOW.format(name=name, result=result))

    def publish(self, word):
        self.write("say", repr(word))
        return self.sh(f"git add .; git commit -qm {word}; git rev-parse HEAD")


@pytest.fixture
def origin(sealed):
    return Origin(sealed)


@pytest.fixture
def run(sealed):
    """Return a function that runs a flow. `run.warnings` holds the last run's warnings."""

    def on_event(event):
        if isinstance(event, events.Notice) and event.level == "warning":
            run.warnings.append(event.text)

    def run(ref, task="task"):
        run.warnings = []
        return Hmz().run(ref, task, observers=[on_event]).run()

    return run


@pytest.fixture
def verse(sealed, capsys):
    def verse(*arguments, status=0):
        with pytest.raises(SystemExit) as ended:
            main(["verse", *arguments])
        output = "".join(capsys.readouterr())
        assert ended.value.code == status, output
        return output

    return verse


class SmartHttp(BaseHTTPRequestHandler):
    """Serves `git http-backend`, requiring a password if the server has a `login`."""

    def do_GET(self):
        server, (path, _, query) = self.server, self.path.partition("?")
        server.requests.append(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        given = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic "))
        if server.login and given.decode() != server.login:
            self.wfile.write(b'HTTP/1.0 401 No\r\nWWW-Authenticate: Basic realm="x"\r\n\r\n')
            return
        variables = {
            **server.variables,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", "") if server.speaks_v2 else "",
        }
        reply = subprocess.run(
            ["git", "http-backend"], env=variables, input=body, capture_output=True, check=False
        ).stdout
        if self.command == "POST" and b"want" in body and not server.gate.is_set():
            server.stalled.set()
            server.gate.wait()
        status = reply[8:11] if reply.startswith(b"Status: ") else b"200"
        self.wfile.write(b"HTTP/1.0 " + status + b" So\r\n" + reply)

    do_POST = do_GET


@pytest.fixture
def http(sealed, origin):
    """A git HTTP server. While `gate` is clear, it delays each pack and sets `stalled`."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), SmartHttp)
    server.url = f"http://127.0.0.1:{server.server_port}/verse.git"
    server.requests, server.login, server.speaks_v2 = [], "", True
    server.gate, server.stalled = threading.Event(), threading.Event()
    server.variables = {
        **sealed.variables,
        "GIT_PROJECT_ROOT": str(origin.folder.parent),
        "GIT_HTTP_EXPORT_ALL": "1",
    }
    server.gate.set()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.gate.set()
    server.shutdown()
    server.server_close()


@pytest.fixture
def ssh(sealed, origin):
    """Start an sshd and yield the repository's URL on it. Keys and config are in `~/ssh`."""
    sshd, folder = sealed.require("sshd"), sealed.home / "ssh"
    folder.mkdir()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    for key in ("host", "user"):
        sealed.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key, check=True)
    (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "config").write_text(
        f"HostName 127.0.0.1\nPort {port}\nIdentityFile {folder}/user\nIdentitiesOnly yes\n"
        f"UserKnownHostsFile {folder}/known_hosts\nGlobalKnownHostsFile /dev/null\n"
    )
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nPidFile none\nStrictModes no\n"
        f"AuthorizedKeysFile {folder}/user.pub\nPermitUserRC no\nAcceptEnv GIT_PROTOCOL\n"
        f"SetEnv HOME={sealed.home}\n"
    )
    origin.sh(f"git config --global core.sshCommand 'ssh -F {folder}/config'")
    # Run as root, sshd requires this folder.
    sealed.run("mkdir", "-p", "/run/sshd")
    log = folder / "log"
    log.touch()
    with subprocess.Popen([sshd, "-D", "-f", folder / "sshd_config", "-E", log]) as server:
        try:
            while "listening" not in log.read_text():
                assert server.poll() is None, log.read_text()
                time.sleep(0.02)
            yield f"ssh://{getpass.getuser()}@127.0.0.1:{port}{origin.folder}"
        finally:
            server.terminate()
