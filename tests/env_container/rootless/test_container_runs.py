"""Whole runs on the `fake` CLI: what a container can see and change, and how it ends."""

import asyncio
import json
import os
import signal
import subprocess

import psutil
import pytest

from hmz import flows
from hmz.flows import Agent, AgentCollection, Env, EnvCollection, FlowParams, flow
from hmz.sdk import Hmz

pytestmark = pytest.mark.real("podman")

SHELL = """
from hmz.flows import *

class Box(Env, BashEnvMixin, ImageEnvMixin{mixins}):
    {attributes}

class Envs(EnvCollection):
    box: Box

@flow(agents=AgentCollection, envs=Envs, params=FlowParams)
async def shell(task, *, agents, envs, params, ctx):
    return (await envs["box"].exec(task))[1]
"""


def shell(sealed, script, env="podman", mixins="", attributes="pass"):
    (flow := sealed.root / "shell.py").write_text(
        SHELL.format(mixins=mixins, attributes=attributes)
    )
    done = sealed.hmz("exec", "-f", flow, "-e", f"box={env}", "--json", script)
    events = [json.loads(line) for line in done.stdout.splitlines()]
    done.warnings = [one["text"] for one in events if one.get("level") == "warning"]
    done.result, done.error = events[-1].get("result"), events[-1].get("error")
    return done


def test_a_check_sees_only_the_project_and_cannot_plant_what_runs_outside(
    sealed, podman, configure
):
    configure('variables = ["WANTED_*"]\n')
    sealed.export(SECRET="hidden", WANTED_ONE="shown")
    (sealed.home / "private").write_text("hidden")
    (sealed.home / ".config/git").mkdir(parents=True, exist_ok=True)
    (sealed.home / ".config/git/ignore").write_text("*.secret\n")
    sealed.run("git", "worktree", "add", "--detach", "../elsewhere", check=True)
    settings = (sealed.project / ".git/config").read_text()
    script = f"""
        env; cat /proc/1/environ; ls -A {sealed.home} {sealed.hmz_home} | sed 's/^/sees /'
        for attempt in 'touch .git/hooks/pre-commit' 'git config core.fsmonitor x' 'rmdir .hmz' \\
            'echo x >> .git/config' 'mv .git .moved' 'touch .hmz/config.toml' 'cat ../private'
        do eval "$attempt" && echo "ALLOWED $attempt"; done
        git worktree prune; echo made | tee made a.secret; git add -A; git commit -qm Made
        echo elsewhere > .git/commondir
    """
    done = shell(sealed, script)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "WANTED_ONE=shown" in done.result
    for absent in ("hidden", "ANTHROPIC", "proxy", "ALLOWED", "sees .codex", "sees runs"):
        assert absent not in done.result
    assert (sealed.project / "made").stat().st_uid == os.getuid()
    assert (sealed.project / ".git/config").read_text() == settings
    assert sealed.run("git", "show", "--name-only", "--format=%an").stdout == "Sealed\n\nmade\n"
    sealed.run("git", "-C", "../elsewhere", "status", check=True)
    assert "commondir.disabled" in done.warnings[0]
    assert not list((sealed.hmz_home / "containers").iterdir())


def test_a_subfolder_of_a_worktree_with_an_awkward_name_is_mounted(sealed, podman):
    top = sealed.home / 'a, "b": c=d é'
    sealed.run("git", "worktree", "add", "--detach", top, check=True)
    (top / "sub").mkdir()
    script = "touch ../beside || touch made; git add . && git commit -qm Made; pwd"
    done = shell(sealed, script, env=f"podman{top}/sub")
    assert done.result == f"{top}/sub\n", done.stdout + done.stderr
    assert sealed.run("git", "-C", top, "ls-tree", "-r", "--name-only", "@").stdout == "sub/made\n"


def test_each_limit_holds_or_is_said_to_be_ignored(sealed, podman):
    files = "memory.max memory/memory.limit_in_bytes"
    done = shell(
        sealed,
        f"cd /sys/fs/cgroup; cat {files}",
        mixins=", CPUEnvMixin, MemoryEnvMixin",
        attributes="_memory = 1 << 29",
    )
    assert done.returncode == 0, done.stdout + done.stderr
    is_ignored = any("ignored the limit" in one and "0.5 GiB" in one for one in done.warnings)
    assert is_ignored != (done.result == f"{1 << 29}\n")


@pytest.mark.parametrize(
    ("image", "said"),
    [("no-python", "has no python3 that is Python 3.8"), ("absent", "has no image")],
)
def test_a_roles_image_that_cannot_be_used_is_one_line(sealed, podman, image, said):
    done = shell(sealed, "true", attributes=f"_image = 'localhost/{image}'")
    assert done.returncode == 2
    assert said in done.error
    assert "\n" not in done.error


def test_a_detached_backlog_works_in_worktrees_that_outlast_the_container(sealed, podman):
    (sealed.project / "list.md").write_text(
        "- [ ] Good [[bash: echo $HOME > good]]\n- [ ] Bad [[bash: touch red]]\n"
    )
    started = sealed.hmz(
        *("exec", "-f", "backlog", "-a", "coder=fake", "-e", "workspace=podman@offline"),
        *("-p", "check=test -d /hmz && ! test -e red", "-p", "into=night", "-p", "rounds=1"),
        *("--detach", "list.md"),
    )
    assert started.returncode == 0, started.stderr
    done = sealed.hmz("runs", "wait", started.stdout.strip(), timeout=200)
    assert done.returncode == 4, sealed.hmz("runs", "show", started.stdout.strip()).stdout
    assert sealed.run("git", "grep", "", "night").stdout == "night:good:/hmz/home\n"
    kept = json.loads(sealed.hmz("work", "list", "--json").stdout)
    assert any(os.path.exists(f"{one['folder']}/red") for one in kept), kept


async def test_two_containers_keep_each_others_work_and_no_worktree_is_only_in_one(sealed, podman):
    class Box(Env, flows.BashEnvMixin, flows.GitWorktreeEnvMixin, flows.ScratchDirEnvMixin): ...

    class Envs(EnvCollection):
        one: Box
        two: Box
        here: Box

    @flow(agents=AgentCollection, envs=Envs, params=FlowParams)
    async def both(task, *, agents, envs, params, ctx):
        one, two = envs["one"], envs["two"]
        await (await one.derive_scratch("notes")).exec("touch note")
        assert (await (await envs["here"].derive_scratch("notes")).exec("ls"))[1] == "note\n"
        worktree = await one.derive_worktree()
        await worktree.exec("touch work")
        # The second container cannot see the first one's repository.
        await two.derive_worktree()
        with pytest.raises(flows.WorktreeError, match="would be lost with the container"):
            await one.derive_worktree(dir="../beside")
        return worktree.workdir

    sealed.run("git", "clone", ".", "../other", check=True)
    notices = []
    envs = {"one": "podman", "two": "podman/./../other", "here": "local"}
    observers = [lambda event: notices.append(getattr(event, "text", ""))]
    folder = await Hmz().run(both, "Work.", [], envs, observers=observers)
    assert not [text for text in notices if "could not save" in text]
    [kept] = json.loads(sealed.hmz("work", "list", "--json").stdout)
    assert kept["folder"] == str(folder)
    assert sealed.hmz("work", "merge", kept["branch"]).returncode == 0
    assert (sealed.project / "work").exists()
    assert "beside" not in sealed.run("git", "worktree", "list").stdout


@pytest.mark.parametrize("ending", ["SIGINT", "SIGKILL", "SIGKILL of the clients too"])
def test_no_container_is_left(sealed, podman, ending):
    task = "[[bash: trap '' TERM; touch started; sleep 600]]"
    command = ["hmz", "exec", "-f", "chat", "-a", "fake", "-e", "workspace=podman", task]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, env=sealed.variables) as hmz:
        podman.wait_until((sealed.project / "started").exists, "the turn")
        assert len(podman.containers()) == 1
        started = psutil.Process(hmz.pid).children(recursive=True)
        if "clients" in ending:
            clients = [one for one in started if "hmz-relay" in one.cmdline()]
            clients += clients[0].children(recursive=True)
            for process in clients:
                process.suspend()
            hmz.kill()
            for process in clients:
                process.kill()
        else:
            hmz.send_signal(getattr(signal, ending))
    if ending != "SIGINT":
        podman.wait_until(lambda: not podman.containers(), "the container to go")
    assert not podman.containers()


async def test_a_turn_that_names_no_environment_runs_there_even_after_it_was_removed(
    sealed, podman
):
    class Envs(EnvCollection):
        workspace: Env

    class Agents(AgentCollection):
        agent: Agent

    @flow(agents=Agents, envs=Envs, params=FlowParams)
    async def twice(task, *, agents, envs, params, ctx):
        agent = agents["agent"]
        await agent.run(task, session=await agent.spawn())
        await asyncio.to_thread(podman, "rm", "--force", *podman.containers())
        await agent.run(task, session=await agent.spawn())

    await Hmz().run(twice, "[[bash: echo $HOME >> homes]]", ["fake"], {"workspace": "podman"})
    assert (sealed.project / "homes").read_text() == "/hmz/home\n" * 2
