"""`hmz flows`."""

import sys
from typing import Annotated, Any

import typer

from hmz.cli._completers import flow_names
from hmz.cli._output import JsonFlag, Output, prints_to_stderr
from hmz.flows import Flow, Permission
from hmz.sdk import Hmz

app = typer.Typer()

_Name = Annotated[
    str,
    typer.Argument(
        metavar="NAME", help="The flow's name, path or git ref.", autocompletion=flow_names
    ),
]


@app.callback(invoke_without_command=True)
def default(context: typer.Context, as_json: JsonFlag = False) -> None:
    if context.invoked_subcommand is None:
        list_flows(as_json)


@app.command("list")
def list_flows(as_json: JsonFlag = False) -> None:
    """List the flows that can be run from this folder, in search order."""
    hmz, output = Hmz(), Output(sys.stdout)
    with prints_to_stderr():
        entries = list(hmz.flows)
    if as_json:
        output.json([{**vars(entry), "ref": entry.ref} for entry in entries])
    elif entries:
        rows = [
            (
                entry.ref if entry.shadowed else entry.name,
                entry.place,
                f"broken: see `hmz flows check {entry.ref}`"
                if entry.problem
                else " ".join(
                    filter(None, (entry.description, entry.version and f"({entry.version})"))
                ),
            )
            for entry in entries
        ]
        output.table(("FLOW", "PLACE", "WHAT IT DOES"), rows)
    else:
        output.line("No flows were found. Run `hmz doctor` to see what to install.")


@app.command()
def show(name: _Name, as_json: JsonFlag = False) -> None:
    """Show a flow's roles and params, and a command that runs it."""
    hmz, output = Hmz(), Output(sys.stdout)
    with prints_to_stderr():
        info = _describe(hmz, hmz.flows.load(name))
    info["path"] = str(hmz.flows.path(name))
    if as_json:
        output.json(info)
        return
    output.line(info["ref"] + (" (resumable)" if info["resumable"] else ""), "bold")
    output.line("\n".join(filter(None, (info["description"], info["path"]))))
    roles = [
        (role, kind, ", ".join(_requirements(one)) or "-")
        for kind, table in (("agent", info["agents"]), ("environment", info["envs"]))
        for role, one in table.items()
    ]
    params = [
        (key, "required" if one["required"] else repr(one["default"]), one["description"])
        for key, one in info["params"].items()
    ]
    for heading, rows in (
        (("ROLE", "KIND", "ASKS FOR"), roles),
        (("PARAM", "DEFAULT", "MEANING"), params),
    ):
        if rows:
            output.line()
            output.table(heading, rows)
    flags = [
        f"{flag} {key}={value}"
        for flag, value, table in (
            ("-a", "CLI", "agents"),
            ("-e", "KIND", "envs"),
            ("-p", "VALUE", "params"),
        )
        for key, one in info[table].items()
        if one["required"]
    ]
    output.line(f"\n{' '.join(['hmz exec -f', name, *flags, '-p budget.cost=1 TASK'])}")


@app.command()
def check(name: _Name, as_json: JsonFlag = False) -> None:
    """Check that a flow and its skills load, and that installed CLIs can fill its roles."""
    hmz, output = Hmz(), Output(sys.stdout)
    with prints_to_stderr():
        flow = hmz.flows.load(name)
        hmz.flows.check_skills(flow)
    agents = _describe(hmz, flow)["agents"]
    unfilled = [role for role, one in agents.items() if one["required"] and not one["clis"]]
    if as_json:
        output.json({"ref": flow.ref, "ok": not unfilled, "unfilled": unfilled})
    elif unfilled:
        output.line(f"{flow.ref} loads, but no installed CLI can fill {', '.join(unfilled)}", "red")
        output.line(f"Run `hmz drivers -f {name}` to see why.")
    else:
        output.line(f"{flow.ref} is valid", "green")
    raise typer.Exit(1 if unfilled else 0)


@app.command()
def copy(name: _Name) -> None:
    """Copy a flow into .hmz/flows to edit it. Its name then refers to your copy."""
    Output(sys.stdout).line(f"Copied to {Hmz().flows.copy(name)}")


def _describe(hmz: Hmz, flow: Flow[Any]) -> dict[str, Any]:
    agents = {
        name: {
            "required": role.required and not role.is_person,
            "person": role.is_person,
            "harness": role.harness,
            "mixins": sorted(mixin.__name__ for mixin in role.mixins),
            "permission": str(role.permission),
            "skills": role.skills,
            "clis": [
                cli for cli, reason in hmz.flows.candidates(flow, role).items() if reason is None
            ],
        }
        for name, role in flow.agent_roles.items()
    }
    envs = {
        name: {
            "required": role.required and not role.is_local,
            "local": role.is_local,
            "mixins": sorted(mixin.__name__ for mixin in role.mixins),
            "needs": {need: amount for need, amount in vars(role.needs).items() if amount},
        }
        for name, role in flow.env_roles.items()
    }
    params = {
        field.alias or name: {
            "required": field.is_required(),
            "default": None
            if field.is_required()
            else field.get_default(call_default_factory=True, validated_data={}),
            "description": field.description or "",
        }
        for name, field in flow.expected_params.model_fields.items()
    }
    info = {name: getattr(flow, name) for name in ("ref", "name", "description", "resumable")}
    return info | {"agents": agents, "envs": envs, "params": params}


def _requirements(role: dict[str, Any]) -> list[str]:
    if role.get("person"):
        return ["the person"]
    needs = ["this machine"] if role.get("local") else [] if role["required"] else ["optional"]
    needs += [role["harness"]] if role.get("harness") else role["mixins"]
    if role.get("permission", str(Permission())) != str(Permission()):
        needs.append(role["permission"])
    needs += [f"skill {skill}" for skill in role.get("skills", ())]
    return needs + [f"{need}={amount}" for need, amount in role.get("needs", {}).items()]
