"""Copilot's command line, and the parameters of a session."""

import posixpath

from hmz.flows import HarnessUnrecoverable, McpServer, PermissionKind
from hmz.plugins import Json, Machine, Process, SessionSetup, keychain_folders, limits, place_skills
from hmz_driver_copilot._routing import routed_provider, routed_variables

_WEB_TOOLS = ("web_fetch", "web_search")
_MCP_OPTIONS: Json = {
    "tools": ["*"],
    "deferTools": "never",
    "disableToolCache": True,
    "disableSecretMasking": True,
    "timeout": limits.MCP_CALL_SECONDS * 1000,
}
_PROVIDER_FIELDS = {
    "BASE_URL": "baseUrl",
    "TYPE": "type",
    "API_KEY": "apiKey",
    "API_KEY_COMMAND": "apiKeyCommand",
    "BEARER_TOKEN": "bearerToken",
    "WIRE_API": "wireApi",
    "TRANSPORT": "transport",
}


async def launch(setup: SessionSetup, machine: Machine) -> Process:
    variables = {**machine.variables, **setup.variables}
    user_home = variables.get("HOME") or machine.home
    home = variables.get("COPILOT_HOME") or f"{user_home}/.copilot"
    cache = variables.get("XDG_CACHE_HOME") or f"{user_home}/.cache"
    packages = variables.get("COPILOT_PKG_CACHE_HOME") or f"{cache}/copilot"
    folders = [posixpath.join(setup.workdir, folder) for folder in (home, packages)]
    routed = routed_variables(variables) if setup.endpoint else {}
    return await setup.launch(
        machine,
        ("copilot", "--headless", "--stdio", "--no-auto-update"),
        # A fence gives each project its own cache, and Copilot would unpack 235 MB into each.
        variables={"COPILOT_PKG_CACHE_HOME": packages, "COPILOT_ALLOW_ALL": None, **routed},
        writable=[*folders, *await keychain_folders(machine)],
    )


def chosen_model(setup: SessionSetup, machine: Machine) -> str:
    """Return the model that the role or the environment names, or "" to let Copilot choose."""
    variables = {**machine.variables, **setup.variables}
    names = ("COPILOT_MODEL", "COPILOT_PROVIDER_MODEL_ID")
    return setup.model or next(filter(None, map(variables.get, names)), "")


async def session_parameters(setup: SessionSetup, machine: Machine) -> Json:
    """Return the parameters of `session.create`, which `session.resume` needs again."""
    is_offline = setup.fence.permission.online is PermissionKind.NONE
    provider = provider_parameter(setup, machine)
    parameters = {
        "workingDirectory": setup.workdir,
        "model": chosen_model(setup, machine),
        "reasoningEffort": setup.effort,
        "provider": routed_provider(provider, setup.endpoint) if setup.endpoint else provider,
        "systemMessage": setup.instructions and {"mode": "append", "content": setup.instructions},
        "skillDirectories": setup.skills and [await place_skills(machine, setup.skills)],
        "mcpServers": {name: _mcp_server(one) for name, one in setup.mcp_servers.items()},
        "envValueMode": "direct",
        # A schedule would start turns that nobody asked for.
        "excludedTools": ["manage_schedule", *(_WEB_TOOLS if is_offline else ())],
        "disabledMcpServers": ["github-mcp-server"] if is_offline else [],
        "enableConfigDiscovery": True,
        "streaming": True,
        "hooks": True,
        "requestPermission": True,
        "requestUserInput": True,
    }
    return {name: value for name, value in parameters.items() if value}


def _mcp_server(server: McpServer) -> Json:
    values = {**server.variables, **server.headers}
    values = {name: _literal(value) for name, value in values.items()}
    if server.url:
        return _MCP_OPTIONS | {"type": "http", "url": _literal(server.url), "headers": values}
    command, *arguments = map(_literal, server.command)
    return _MCP_OPTIONS | {"command": command, "args": arguments, "env": values}


def _literal(text: str) -> str:
    """Keep Copilot from expanding `$NAME`. It has no escape, but does not expand a default."""
    return text.replace("$", "${HMZ_NEVER_SET:-$}")


def provider_parameter(setup: SessionSetup, machine: Machine) -> Json:
    """Translate the `COPILOT_PROVIDER_` variables, which a headless Copilot does not read."""
    variables = {**machine.variables, **setup.variables}

    def read(name: str) -> str:
        return variables.get(f"COPILOT_PROVIDER_{name}", "")

    def read_limit(name: str) -> int:
        if not (read(name) or "0").isdecimal():
            raise HarnessUnrecoverable(f"COPILOT_PROVIDER_{name} must be a whole number")
        return int(read(name) or 0)

    if not read("BASE_URL"):
        return {}
    headers = [line.partition(":") for line in read("HEADERS").replace("\\n", "\n").splitlines()]
    provider: Json = {field: read(name) for name, field in _PROVIDER_FIELDS.items()}
    provider |= {
        "headers": {name.strip(): value.strip() for name, colon, value in headers if colon},
        "azure": read("AZURE_API_VERSION") and {"apiVersion": read("AZURE_API_VERSION")},
        "maxPromptTokens": read_limit("MAX_PROMPT_TOKENS"),
        "maxOutputTokens": read_limit("MAX_OUTPUT_TOKENS"),
    }
    if not setup.model:  # Either would replace the role's own.
        provider |= {"modelId": read("MODEL_ID"), "wireModel": read("WIRE_MODEL")}
    return {name: value for name, value in provider.items() if value}
