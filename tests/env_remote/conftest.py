"""Fixtures: a real sshd and a real Slurm cluster on loopback, and a runner for flows."""

import asyncio
import getpass
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from hmz.flows import (
    Agent,
    AgentCollection,
    BashEnvMixin,
    Env,
    EnvCollection,
    FilesEnvMixin,
    FlowParams,
    flow,
)
from hmz.sdk import Hmz

SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
NODES = ("node1", "node2", "node3")


def free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [one.getsockname()[1] for one in sockets]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "it did not happen within a minute"
        time.sleep(0.05)
    return outcome


def resolves_ipv4():
    try:
        return socket.getaddrinfo("127.0.0.1", None, socket.AF_INET, flags=socket.AI_ADDRCONFIG)
    except socket.gaierror:
        return False


def require(*programs):
    if missing := [name for name in programs if not shutil.which(name, path=SYSTEM_PATH)]:
        pytest.skip(f"{', '.join(missing)} not installed")


@contextmanager
def daemon(*argv, log, **variables):
    program = shutil.which(argv[0], path=SYSTEM_PATH)
    with log.open("a") as output:
        process = subprocess.Popen(
            [program, *argv[1:]],
            env={"PATH": SYSTEM_PATH, **variables},
            cwd=log.parent,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(10)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


class Host:
    """An ssh host, `box`, with its own throwaway home. The `ssh` on PATH reads only `config`."""

    def __init__(self, sealed):
        self.folder = sealed.root / "ssh"
        self.home = sealed.root / "far"
        self.workdir = self.home / "project"
        self.env = f"ssh@box{self.workdir}"
        self.config = self.folder / "config"
        self.user = getpass.getuser()
        (self.port,) = free_ports(1)
        shutil.copytree(sealed.home, self.home)
        (self.folder / "bin").mkdir(parents=True)
        for name in ("host", "user", "stranger"):
            sealed.run("ssh-keygen", "-qN", "", "-t", "ed25519", "-f", self.folder / name)
        self.trust("host")
        self.authorize("user")
        self.profile = self.home / ".profile"
        self.profile.write_text(f"PATH={sealed.variables['PATH']}\n")
        variables = {**sealed.variables, "HOME": self.home, "PATH": SYSTEM_PATH}
        (self.folder / "sshd_config").write_text(f"""
            ListenAddress 127.0.0.1:{self.port}
            HostKey {self.folder}/host
            AuthorizedKeysFile {self.folder}/authorized
            StrictModes no
            PidFile none
            PermitUserRC no
            SetEnv {" ".join(f'"{name}={value}"' for name, value in variables.items())}
        """)
        self.config.write_text(f"""
            Host box
                Port {self.port}
            Host *
                HostName 127.0.0.1
                IdentityFile {self.folder}/user
                IdentityAgent none
                HostKeyAlias box
                UserKnownHostsFile {self.folder}/known_hosts
                GlobalKnownHostsFile /dev/null
        """)
        wrapper = self.folder / "bin/ssh"
        wrapper.write_text(f'#!/bin/sh\nexec {sealed.require("ssh")} -F {self.config} "$@"\n')
        wrapper.chmod(0o755)
        sealed.export(PATH=f"{wrapper.parent}:{sealed.variables['PATH']}")

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def trust(self, key):
        (self.folder / "known_hosts").write_text(f"box {(self.folder / f'{key}.pub').read_text()}")

    def authorize(self, key):
        shutil.copy(self.folder / f"{key}.pub", self.folder / "authorized")

    def configure(self, text):
        self.config.write_text(f"{text}\n{self.config.read_text()}")


@pytest.fixture
def ssh(sealed):
    require("sshd", "ssh")
    if os.geteuid() == 0:
        # sshd does not start without its privilege separation folder.
        os.makedirs("/run/sshd", exist_ok=True)
    host = Host(sealed)
    with daemon("sshd", "-De", "-f", host.folder / "sshd_config", log=host.folder / "log"):
        wait_until(lambda: "Server listening" in host.log)
        yield host


class Cluster:
    """Three nodes of 4 CPUs and 8 GiB in the partition `lab`. `short` has the last, with 2 GPUs."""

    def __init__(self, folder):
        self.folder = folder
        self.config = folder / "slurm.conf"
        user, host = getpass.getuser(), socket.gethostname().partition(".")[0]
        controller, *ports = free_ports(1 + len(NODES))
        nodes = "\n".join(
            f"NodeName={name} NodeHostname={host} NodeAddr=127.0.0.1 Port={port} CPUs=4 "
            f"RealMemory=8192 {'Gres=gpu:2' if name == NODES[-1] else ''}"
            for name, port in zip(NODES, ports, strict=True)
        )
        (folder / "gres.conf").write_text(
            f"NodeName={NODES[-1]} Name=gpu File=/dev/zero\n"
            f"NodeName={NODES[-1]} Name=gpu File=/dev/full\n"
        )
        # With only 127.0.0.1 configured, glibc fails IPv4-only lookups, so enable IPv6 too.
        both_families = "" if resolves_ipv4() else ",EnableIPv6"
        self.config.write_text(f"""
            ClusterName=lab
            SlurmctldHost={host}(127.0.0.1)
            SlurmctldPort={controller}
            CommunicationParameters=NoCtldInAddrAny,NoInAddrAny{both_families}
            SlurmUser={user}
            SlurmdUser={user}
            AuthInfo=socket={folder}/munge.sock
            StateSaveLocation={folder}
            SlurmdSpoolDir={folder}/%n
            SlurmctldPidFile={folder}/slurmctld.pid
            SlurmdPidFile={folder}/%n.pid
            MailProg=/bin/true
            ProctrackType=proctrack/linuxproc
            TaskPlugin=task/none
            SelectType=select/cons_tres
            SelectTypeParameters=CR_CPU_Memory
            SchedulerParameters=sched_interval=1
            DefMemPerCPU=1024
            GresTypes=gpu
            SlurmdParameters=config_overrides
            {nodes}
            PartitionName=lab Nodes={",".join(NODES)} Default=YES
            PartitionName=short Nodes={NODES[-1]} MaxTime=10
            PartitionName=plain Nodes={NODES[0]}
        """)

    def __call__(self, *argv):
        variables = {"PATH": SYSTEM_PATH, "SLURM_CONF": str(self.config)}
        return subprocess.run(argv, env=variables, capture_output=True, text=True).stdout.strip()

    def jobs(self, format="%i"):
        return self("squeue", "--noheader", f"--format={format}").splitlines()

    def fill(self, partition):
        """Occupy a partition's only node, and return the id of the job that does."""
        self("salloc", "--no-shell", "--exclusive", f"--partition={partition}")
        (job,) = self.jobs()
        return job


@pytest.fixture(scope="session")
def cluster():
    require("slurmctld", "slurmd", "salloc", "munged")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm", dir="/tmp")))
        cluster = Cluster(folder)

        def start(*argv):
            stack.enter_context(daemon(*argv, log=folder / "log", SLURM_CONF=cluster.config))

        cluster("mungekey", "--create", f"--keyfile={folder}/munge.key")
        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        start("munged", "--foreground", "--force", f"--socket={folder}/munge.sock", *files)
        wait_until((folder / "munge.sock").exists)
        start("slurmctld", "-D")
        for node in NODES:
            (folder / node).mkdir()
            start("slurmd", "-D", "-N", node)
        wait_until(lambda: cluster("sinfo", "-h", "-p", "lab", "-o", "%t") == "idle")
        yield cluster


@pytest.fixture
def slurm(cluster, sealed):
    sealed.export(SLURM_CONF=str(cluster.config))
    cluster.workdir = sealed.project
    cluster.env = f"slurm@lab{sealed.project}"
    yield cluster
    if jobs := cluster.jobs():
        cluster("scancel", *jobs)
        wait_until(lambda: not cluster.jobs())


@pytest.fixture(params=["ssh", pytest.param("slurm", marks=pytest.mark.xdist_group("slurm"))])
def remote(request):
    return request.getfixturevalue(request.param)


class Box(Env, BashEnvMixin, FilesEnvMixin):
    pass


class Runs:
    """Runs `work` as an in-process flow, passing roles as keywords, and records the events."""

    Box = Box

    def __init__(self):
        self.events = []

    def write_settings(self, settings):
        Hmz().settings_file.write_text(settings)

    def seen(self, type, field):
        return [getattr(event, field) for event in self.events if event.type == type]

    async def __call__(self, work, *, needs=Box, cli=None, role=Agent, budget=None, **places):
        agent_specs = {"agent": cli} if cli else {}
        make = type(EnvCollection)
        envs = make("Envs", (EnvCollection,), {"__annotations__": dict.fromkeys(places, needs)})
        agents = make(
            "Agents", (AgentCollection,), {"__annotations__": dict.fromkeys(agent_specs, role)}
        )

        @flow(agents=agents, envs=envs, params=FlowParams)
        async def trial(task, *, agents, envs, params, ctx):
            return await work(**agents, **envs)

        observers = [self.events.append]
        return await Hmz().run(
            trial, "task", agent_specs, places, budget=budget, observers=observers
        )

    async def refusal(self, error, **options):
        """Assert that the run is refused with `error`, and return the error's message."""

        async def never(**roles):
            raise AssertionError("the flow was called")

        with pytest.raises(error) as caught:
            await self(never, **options)
        assert self.seen("run_ended", "status")[-1] == "refused"
        return str(caught.value)


@pytest.fixture
def runs(sealed):
    return Runs()


@pytest.fixture
def eventually():
    return lambda condition: asyncio.to_thread(wait_until, condition)


class Processes:
    @staticmethod
    def _table():
        listing = subprocess.check_output(["ps", "axo", "pid=,ppid=,stat=,ucomm="], text=True)
        rows = (line.split(None, 3) for line in listing.splitlines())
        return {int(pid): (int(ppid), name) for pid, ppid, stat, name in rows if stat[0] != "Z"}

    def alive(self, *pids):
        return self._table().keys() & set(pids)

    def parent(self, pid):
        return self._table()[pid][0]

    def descendants(self, pid, name=None):
        """The descendants of `pid`, nearest first."""
        table, found = self._table(), [pid]
        for parent in found:
            found += [child for child, (above, _) in table.items() if above == parent]
        return [one for one in found[1:] if name in (None, table[one][1])]


@pytest.fixture
def processes():
    return Processes()
