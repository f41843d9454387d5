"""A role's tools, programs, instructions and images, on fakes."""

import asyncio
import contextvars
import threading
from enum import Enum
from types import SimpleNamespace
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field, create_model

from hmz import flows
from hmz.flows import (
    Agent,
    Budget,
    Cli,
    CliCommand,
    FlowDefinitionError,
    ImagesAgentMixin,
    LocalEnv,
    McpServer,
    Tool,
    ToolsAgentMixin,
)
from hmz.plugins import Machine, events, limits
from hmz.sdk import Hmz, Settings
from hmz.sdk.fakes import FakeAgentDriver, FakeEnvDriver, run_fake

PNG = b"\x89PNG\r\n\x1a\n..."


class Size(Enum):
    SMALL = "small"
    LARGE = "large"


class Ticket(BaseModel):
    title: str = Field(description="100% of what it says.")
    urgent: bool = True
    no_mail: bool = False
    due_in: int | None = None
    size: Size = Size.SMALL
    rank: Literal[1, 2] = 1
    labels: list[str] = []
    links: dict[str, int] = {}


def role(*mixins, **attributes):
    return type("Role", (Agent, *mixins), attributes)


def with_tools(*tools):
    return role(ToolsAgentMixin, _tools=tools)


def raising(error):
    def function():
        raise error

    return function


@pytest.fixture
def act(define):
    """Take one turn in `role`, in which the agent awaits `action(session)`. Return its result."""

    async def act(role, action, **options):
        results = []

        async def reply(prompt, session):
            results.append(await action(session))

        @define(agents={"agent": role, "other": Agent})
        async def acting(agent):
            await agent.run("go", session=await agent.spawn())

        await run_fake(acting, agents={"agent": reply} | options.pop("agents", {}), **options)
        return results[0]

    return act


def test_the_published_spellings_are_the_same_classes():
    spelt = (flows.FakeTool, flows.FakeCli, flows.FakeCommand, flows.FakeToolAgentMixin)
    assert spelt == (Tool, Cli, CliCommand, ToolsAgentMixin)


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda: "as it is", "as it is"),
        (lambda: None, "done"),
        (lambda: {"é": [1, Size.LARGE]}, '{"é": [1, "large"]}'),
        (lambda: asyncio.sleep(0, False), "false"),
        (lambda: "half \ud800", "half \N{REPLACEMENT CHARACTER}"),
        (raising(KeyError("x")), "KeyError: 'x'"),
        (raising(SystemExit(3)), "SystemExit: 3"),
        (raising(asyncio.CancelledError()), "FlowCancelled: it was cancelled"),
    ],
)
async def test_what_the_model_reads(act, call, text):
    assert await act(with_tools(Tool("t", "T.", call)), lambda one: one.use("t")) == text


async def test_bad_arguments_go_back_to_the_model_and_calls_are_events(act):
    seen = []
    tool = Tool("file", "Files.", lambda ticket: ticket.title, Ticket)
    text = await act(
        with_tools(tool), lambda one: one.use("file", {"due_in": "x"}), observers=[seen.append]
    )
    assert text.startswith("invalid arguments: title: Field required; due_in: ")
    called, finished = (one for one in seen if one.to_json()["type"].startswith("tool_"))
    assert (called.tool, called.input) == ("file", {"due_in": "x"})
    assert (finished.id, finished.output, finished.failed) == (called.id, text, True)


async def test_a_typed_function_is_a_tool(define, act):
    def add(
        json: "Annotated[int, Field(description='The first.')]",
        schema: int = Field(5, description="The second."),
        *,
        agents: "NotYetDefined",  # noqa: F821
    ) -> int:
        """Adds."""
        return [json + schema, list(agents)]

    async def action(session):
        return [await session.use("add", one) for one in ({"json": 2}, {"json": 2, "more": 1})]

    good, bad = await act(with_tools(add), action)
    assert good == '[7, ["agent", "other"]]'
    assert "more: Extra inputs" in bad
    [tool] = define(lambda: None, agents={"a": with_tools(add)}).agent_roles["a"].tools
    assert (tool.name, tool.about, tool.input_schema["required"]) == ("add", "Adds.", ["json"])
    fields = tool.input_schema["properties"].values()
    assert [one["description"] for one in fields] == ["The first.", "The second."]


def untyped(x):
    """Has no type."""


def opaque(x: threading.Thread):
    """Has no JSON form."""


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: role(_tools=[Tool("t", "T.", print)]), "add ToolsAgentMixin"),
        (lambda: role(_mcp_servers={"s": McpServer(["x"])}), "add ToolsAgentMixin"),
        (lambda: role(ToolsAgentMixin, _tools=Tool("t", "T.", print)), "must be a tuple"),
        (lambda: role(ToolsAgentMixin, _mcp_servers={"hmz": McpServer(["x"])}), "hmz's own"),
        (lambda: role(ToolsAgentMixin, _mcp_server={}), "did you mean _mcp_servers"),
        (lambda: role(_instructions=["a"]), "must be text"),
        (lambda: role(_clis=["tix"]), "tuple of Cli"),
        (lambda: with_tools(*[Tool("t", "T.", print)] * 2), "two tools called 't'"),
        (lambda: with_tools(lambda: None), "needs a docstring"),
        (lambda: with_tools(untyped), "named and typed"),
        (lambda: with_tools(opaque), "cannot be read"),
        (lambda: Tool("a b", "T.", print), "cannot name a tool"),
        (lambda: Tool("t", print, "T."), "then its function"),
        (lambda: Tool("t", "T.", print, dict), "pydantic model"),
        (lambda: Cli("../x", "X.", []), "cannot name a program"),
        (lambda: Cli("x", "X.", []), "tuple of CliCommand"),
        (lambda: CliCommand("c", "C.", print, create_model("C", help=str)), "rename the field"),
        (lambda: McpServer("npx server"), "list of words"),
        (lambda: McpServer(["x"], url="http://x"), "or url and headers"),
        (lambda: McpServer(url="ftp://x"), "starts with http"),
        (lambda: McpServer(url="http://[::1/mcp"), "no valid host and port"),
        (lambda: McpServer(["x"], {"KEY": None}), "KEY must be text"),
    ],
)
def test_a_wrong_declaration_is_refused(define, make, message):
    with pytest.raises(FlowDefinitionError, match=message):
        _ = define(lambda: None, agents={"agent": make()}).agent_roles


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        (role(ToolsAgentMixin), "ToolsAgentMixin"),
        (role(ImagesAgentMixin), "ImagesAgentMixin"),
        (role(_instructions="Be brief."), "its _instructions"),
    ],
)
async def test_a_driver_that_declares_none_of_it_is_refused_up_front(stage, talk, asked, message):
    with pytest.raises(flows.CapabilityMissing, match=f"{message}, which one does not support"):
        await stage.run(talk(role=asked))
    assert not stage.tried


async def test_a_machine_with_no_forward_serves_only_roles_that_need_none(talk, monkeypatch):
    machine = type(FakeEnvDriver()._workspace.machine)
    for name in ("can_forward", "forward"):
        monkeypatch.setattr(machine, name, getattr(Machine, name))
    assert await run_fake(talk(role=role(_instructions="Hi."))) == ["ok"]
    with pytest.raises(flows.CapabilityMissing, match="no channel back to hmz"):
        await run_fake(talk(role=with_tools(Tool("t", "T.", print))))


async def test_a_one_cli_role_has_tools_without_asking_more_of_its_caller(define):
    @define(agents={"agent": flows.KimiCodeAgent})
    async def callee(agent):
        return "called"

    @define(agents={"agent": role(*flows.KimiCodeAgent.__bases__[1:])})
    async def caller(agent):
        return await callee("", agents={"agent": agent}, envs={}, params={})

    class Tooled(flows.KimiCodeAgent):
        _tools = (Tool("t", "T.", lambda: "used"),)

    @define(agents={"agent": Tooled})
    async def using(agent):
        return await agent.run("go", session=await agent.spawn(), images=[PNG])

    assert await run_fake(caller, agents={"agent": FakeAgentDriver("kimi")}) == "called"
    assert await run_fake(using, agents={"agent": lambda _, session: session.use("t")}) == "used"


async def test_a_tool_runs_as_its_flow_under_the_budget(define):
    mood = contextvars.ContextVar("mood")

    @define
    async def review(agent):
        return await agent.run("review", session=await agent.spawn())

    async def ask(*, agents, ctx):
        """Asks for a review."""
        said = await review("", agents={"agent": agents["other"]}, envs={}, params={})
        return f"{said} {mood.get()} {ctx.usage.cost}"

    @define(agents={"agent": with_tools(ask), "other": Agent})
    async def coding(agent):
        mood.set("calm")
        return await agent.run("go", session=await agent.spawn())

    async def reply(prompt, session):
        return f"{await session.use('ask')}|{await session.use('ask')}"

    agents = {"agent": reply, "other": FakeAgentDriver(reply="fine", cost=1)}
    first, second = (await run_fake(coding, agents=agents, budget=Budget(cost=1))).split("|")
    assert first == "fine calm 1.0"
    assert second.startswith("CostExceeded")


async def test_a_cancelled_turn_ends_its_tools_turn_first_and_leaves_a_blocked_one(define):
    began, release, sessions = asyncio.Event(), threading.Event(), []

    async def ask(*, agents):
        """Asks."""
        await agents["other"].run("hang", session=sessions[0])

    async def hang(prompt):
        began.set()
        await asyncio.Event().wait()

    @define(agents={"agent": with_tools(ask, Tool("block", "B.", release.wait)), "other": Agent})
    async def coding(agent, other):
        sessions.append(await other.spawn())
        turn = asyncio.create_task(agent.run("go", session=await agent.spawn()))
        await began.wait()
        turn.cancel()
        await asyncio.wait([turn])
        return await other.run("again", session=sessions[0])

    agents = {
        "agent": lambda _, session: asyncio.gather(session.use("block"), session.use("ask")),
        "other": [hang, "free"],
    }
    assert await run_fake(coding, agents=agents) == "free"
    release.set()


async def test_a_called_flows_role_has_the_callees_tools_and_instructions(define):
    def named(name):
        return role(ToolsAgentMixin, _tools=[Tool(name, "T.", print)], _instructions=f"Be {name}.")

    @define(agents={"agent": named("inner")})
    async def callee(agent):
        await agent.run("go", session=await agent.spawn())

    @define(agents={"agent": named("outer")})
    async def caller(agent):
        await callee("", agents={"agent": agent}, envs={}, params={})
        await agent.run("go", session=await agent.spawn())

    fake = FakeAgentDriver()
    await run_fake(caller, agents={"agent": fake})
    given = [(one.offered, one.instructions.partition("\n")[0]) for one in fake.sessions]
    assert given == [(("inner",), "Be inner."), (("outer",), "Be outer.")]


TIX = Cli(
    "tix",
    "Tracks tickets.",
    [
        CliCommand("file", "Files 1%.", lambda one: one.model_dump(exclude_unset=True), Ticket),
        CliCommand("quiet", "Says nothing.", lambda: None),
        CliCommand("say", "Says.", lambda: "hello"),
        CliCommand("fail", "Fails.", raising(OSError("no disk"))),
        CliCommand("exit", "Exits.", raising(SystemExit(7))),
        CliCommand("quit", "Quits.", raising(SystemExit("goodbye"))),
    ],
)


@pytest.mark.parametrize(
    ("line", "status", "text"),
    [
        ("file --title 12 --no-urgent", 0, '{"title": "12", "urgent": false}\n'),
        ("file --title a --urgent --no-mail", 0, '"urgent": true, "no_mail": true'),
        ("file --title a --no-no-mail", 0, '"no_mail": false'),
        ("file --title a --due-in 3 --rank 2", 0, '"due_in": 3, "rank": 2'),
        ("file --title a --labels x 1 --labels z", 0, '"labels": ["x", "1", "z"]'),
        ('file --title a --size large --links {"b":1}', 0, '"size": "large", "links": {"b": 1}'),
        ("say", 0, "hello\n"),
        ("quiet", 0, ""),
        ("--help", 0, "Files 1%."),
        ("file --help", 0, "100% of what it says."),
        ("file --help", 0, "--size {small,large}"),
        ("", 2, "usage: tix"),
        ("fiel", 2, "invalid choice"),
        ("file", 2, "required: --title"),
        ("file --title a --due-in soon", 2, "tix file: invalid arguments: due_in"),
        ("fail", 1, "tix fail: OSError: no disk\n"),
        ("exit", 7, ""),
        ("quit", 1, "goodbye\n"),
    ],
)
async def test_a_program(act, line, status, text):
    got, stdout, stderr = await act(
        role(_clis=[TIX]), lambda one: one.run_cli(["tix", *line.split()])
    )
    printed, other = (stderr, stdout) if status else (stdout, stderr)
    assert (got, other) == (status, "")
    assert text in printed if text else not printed


@pytest.mark.slow
async def test_deny_rules_cover_tools_and_programs_and_a_tools_turn_never_waits(define, project):
    ran, seen = [], []

    async def shell(command: str, *, agents):
        """Runs a command."""
        ran.append(command)
        await agents["other"].run(f"[[bash: {command}]]", session=await agents["other"].spawn())

    tools = [shell, Tool("deploy", "Deploys.", lambda: ran.append("deploy"))]

    @define(agents={"agent": role(ToolsAgentMixin, _tools=tools, _clis=[TIX]), "other": Agent})
    async def coding(agent, task):
        await agent.run(task, session=await agent.spawn())

    (project / "hidden").write_text("tix say")
    task = (
        '[[tool: deploy]] [[tool: shell {"command": "git push"}]] [[bash: tix say]]'
        '[[bash: sh hidden]] [[bash: HMZ_TOOLBOX= tix quiet]] [[tool: shell {"command": "true"}]]'
    )
    hmz = Hmz(settings=Settings(deny=("deploy", "git push", "tix say"), max_turns=1))
    await hmz.run(coding, task, ["fake", "fake"], observers=[seen.append])
    finished = [one for one in seen if isinstance(one, events.ToolFinished)]
    assert [one.refused for one in finished] == [True] * 4 + [False] * 3
    assert "another session's" in finished[4].output
    assert ran == ["true"]


@pytest.mark.slow
async def test_tools_work_in_the_narrowest_fence_and_after_a_lost_connection(define, project):
    rung, none = [], flows.PermissionKind.NONE
    bell = role(
        ToolsAgentMixin,
        _permission=flows.Permission(user=none, system=none),
        _tools=[Tool("ring", "Rings.", lambda: rung.append("tool"))],
        _clis=[Cli("bell", "A bell.", [CliCommand("ring", "Rings.", lambda: rung.append("cli"))])],
    )

    @define(agents={"agent": bell}, envs={"workspace": LocalEnv})
    async def ringing(agent, workspace, task):
        session, machine = await agent.spawn(), workspace._handle.workspace.machine
        await agent.run(task, session=session)
        await machine._connection.aclose()
        await agent.run(task, session=session)

    await Hmz(settings=Settings()).run(ringing, "[[tool: ring]] [[bash: bell ring]]", ["fake"])
    assert rung == ["tool", "cli"] * 2


@pytest.mark.slow
async def test_killing_a_program_cancels_its_command(define, project):
    cancelled = asyncio.Event()

    async def wait():
        (project / "began").touch()
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    commands = [CliCommand("wait", "Waits.", wait), CliCommand("check", "Checks.", cancelled.wait)]

    @define(agents={"agent": role(_clis=[Cli("tide", "The tide.", commands)])})
    async def waiting(agent, task):
        return await agent.run(task, session=await agent.spawn())

    task = (
        "[[bash: tide wait & until test -e began; do :; done; kill $!; tide check]] [[say: over]]"
    )
    assert await Hmz(settings=Settings()).run(waiting, task, ["fake"]) == "over"


async def test_a_deny_rule_names_an_mcp_tool_however_a_cli_spells_it(stage, talk):
    async def call(listener):
        names = ("mcp__zoo__open-gate", "mcp__zoo__open_gate", "mcp__zoo__open", "open-gate")
        return [bool(await listener.before_tool(name, {})) for name in names]

    stage.script.append(call)
    assert await stage.run(talk(), "guarded", deny=("*open-gate",)) == [
        "[True, True, False, False]"
    ]


async def test_an_mcp_secret_is_hidden_before_its_first_session_opens(define):
    servers = {"zoo": McpServer(command=["zoo"], variables={"WORD": "open-sesame"})}

    @define(agents={"agent": role(ToolsAgentMixin, _mcp_servers=servers)})
    async def telling(agent):
        await agent.run("Say open-sesame.", session=await agent.spawn())

    seen = []
    await run_fake(telling, observers=[seen.append])
    prompts = [one.prompt for one in seen if isinstance(one, events.TurnStarted)]
    assert prompts == ["Say [secret zoo.WORD]."]


async def test_a_running_tool_is_not_silence(define, engine_config):
    @define(agents={"agent": with_tools(Tool("slow", "S.", lambda: asyncio.sleep(0.2)))})
    async def waiting(agent):
        engine_config()["silence"] = 0.05
        return await agent.run("go", session=await agent.spawn())

    assert (
        await run_fake(waiting, agents={"agent": lambda _, session: session.use("slow")}) == "done"
    )


@pytest.fixture
def show(define):
    """Take a turn with `images` that a stop hook continues. Return what the agent was sent."""

    async def show(images, asked=None, prompt="look"):
        async def once_more(params):
            return flows.StopHookResult(block=not params.again, reason="more")

        viewer = asked or role(ImagesAgentMixin, flows.GoalCommandAgentMixin)

        @define(agents={"agent": viewer}, envs={"workspace": LocalEnv})
        async def showing(agent, workspace):
            agent.on_stop(once_more)
            await agent.run(prompt, session=await agent.spawn(), env=workspace, images=images)

        fake = FakeAgentDriver()
        await run_fake(showing, agents={"agent": fake}, local=FakeEnvDriver({"a.png": PNG}))
        return SimpleNamespace(images=fake.sessions[0].images, prompts=fake.prompts)

    return show


async def test_images_are_paths_or_bytes_and_go_with_the_first_prompt_only(show):
    sent = await show(["a.png", b"GIF89a."])
    assert (sent.images, sent.prompts) == ([PNG, b"GIF89a."], ["look", "more"])


@pytest.mark.parametrize(
    ("images", "options", "error", "message"),
    [
        (["b.png"], {}, flows.EnvFileNotFound, "b.png"),
        ([PNG, b"<svg/>"], {}, flows.InputError, r"images\[1\] is not a PNG"),
        ([PNG + bytes(limits.IMAGE_BYTES)], {}, flows.InputError, "too large.*3.75 MiB"),
        ([PNG.ljust(limits.IMAGE_BYTES)] * 4, {}, flows.InputError, "set of images is too large"),
        ("a.png", {}, TypeError, "in a list"),
        ([PNG], {"asked": Agent}, flows.CapabilityNotGranted, "add ImagesAgentMixin"),
        ([PNG], {"prompt": "/goal win"}, flows.UnsupportedOperation, "/goal takes no images"),
    ],
    ids=range(7),
)
async def test_an_image_that_cannot_be_sent_is_an_error(show, images, options, error, message):
    with pytest.raises(error, match=message):
        await show(images, **options)
