"""A flow's roles, read from the two collections it declares."""

import typing
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any, NotRequired, Required, TypedDict

from hmz.flows._agent_mixins import ImagesAgentMixin, ToolsAgentMixin
from hmz.flows._agents import Agent, AgentMixin, Outworlder
from hmz.flows._envs import Env, EnvMixin, ImageEnvMixin, LocalEnv
from hmz.flows._hosts import Host, read_hosts
from hmz.flows._mixins import mixins_of
from hmz.flows._permissions import Permission
from hmz.flows._role_attributes import check_attributes
from hmz.flows._role_tools import read_clis, read_instructions, read_mcp_servers, read_tools
from hmz.flows._tools import Cli, McpServer, Tool
from hmz.flows.errors import FlowDefinitionError


class AgentCollection(TypedDict):
    """Subclass this to name a flow's agent roles."""


class EnvCollection(TypedDict):
    """Subclass this to name a flow's environment roles."""


@dataclass(frozen=True, kw_only=True)
class Resources:
    """What a machine has, or a role needs. Memory is in bytes; `gpu_memory` is for each GPU."""

    cpu_count: int = 0
    memory: int = 0
    gpu_count: int = 0
    gpu_memory: int = 0


@dataclass(frozen=True, kw_only=True)
class AgentRole:
    """What one agent role asks for.

    Attributes:
        name: Its key in the flow's `AgentCollection`.
        cls: The type that the flow declared for it.
        required: Whether it must be filled.
        mixins: The capabilities that its agent must have.
        permission: Its `_permission`.
        skills: Its `_skills`.
        harness: The only CLI that may fill it, or None for any.
        is_person: Whether it is an `Outworlder`.
        writable: Its `_writable`.
        hosts: Its `_hosts`, or None if it sets none.
        instructions: Its `_instructions`.
        tools: Its `_tools`, with each plain function made into a `Tool`.
        clis: Its `_clis`.
        mcp_servers: Its `_mcp_servers`.
    """

    name: str
    cls: type[Agent]
    required: bool
    mixins: frozenset[type]
    permission: Permission
    skills: tuple[str, ...]
    harness: str | None
    is_person: bool
    writable: tuple[str, ...] = ()
    hosts: tuple[Host, ...] | None = None
    instructions: str = ""
    tools: tuple[Tool, ...] = ()
    clis: tuple[Cli, ...] = ()
    mcp_servers: Mapping[str, McpServer] = field(default_factory=dict, hash=False)

    @property
    def optional_mixins(self) -> frozenset[type]:
        """The mixins that the role gets if its agent has them, and does not require."""
        # A one-CLI role has all that its CLI has, but a caller may predate these two.
        newer = {ToolsAgentMixin, ImagesAgentMixin} if self.harness else set()
        return self.cls._optional_mixins | newer


@dataclass(frozen=True, kw_only=True)
class EnvRole:
    """What one environment role asks for.

    Attributes:
        name: Its key in the flow's `EnvCollection`.
        cls: The type that the flow declared for it.
        required: Whether it must be filled.
        mixins: The capabilities that its environment must have.
        needs: The least that its machine must have.
        is_local: Whether it is a `LocalEnv`.
        image: Its `_image`, or "" if it sets none.
    """

    name: str
    cls: type[Env]
    required: bool
    mixins: frozenset[type]
    needs: Resources
    is_local: bool
    image: str = ""


def agent_role(label: str, name: str, role_type: type[Agent], required: bool = True) -> AgentRole:
    check_attributes(label, name, role_type, Agent, AgentMixin)
    if not isinstance(role_type._permission, Permission):
        raise FlowDefinitionError(f"{label}: the _permission of {name!r} must be a Permission")
    skills, writable = role_type._skills, role_type._writable
    if not isinstance(skills, list | tuple) or not all(isinstance(one, str) for one in skills):
        raise FlowDefinitionError(f"{label}: the _skills of {name!r} must be a tuple of names")
    if not isinstance(writable, list | tuple) or not all(map(_is_path, writable)):
        raise FlowDefinitionError(
            f"{label}: the _writable of {name!r} must be a tuple of paths, such as ('~/.cargo',)"
        )
    try:
        tools, mcp_servers = read_tools(role_type), read_mcp_servers(role_type)
        clis, instructions = read_clis(role_type), read_instructions(role_type)
        hosts = read_hosts(role_type._hosts)
    except FlowDefinitionError as error:
        raise FlowDefinitionError(f"{label}: {name!r}: {error}") from None
    mixins = mixins_of(role_type, AgentMixin)
    if tools or mcp_servers:
        if ToolsAgentMixin not in mixins and role_type._harness is None:
            raise FlowDefinitionError(
                f"{label}: {name!r} sets {'_tools' if tools else '_mcp_servers'}: "
                "add ToolsAgentMixin to the role's type"
            )
        mixins |= {ToolsAgentMixin}
    return AgentRole(
        name=name,
        cls=role_type,
        required=required,
        mixins=mixins,
        permission=role_type._permission,
        skills=tuple(skills),
        harness=role_type._harness,
        is_person=issubclass(role_type, Outworlder),
        writable=tuple("~/" if path == "~" else str(path) for path in writable),
        hosts=hosts,
        instructions=instructions,
        tools=tools,
        clis=clis,
        mcp_servers=mcp_servers,
    )


def _is_path(value: object) -> bool:
    return isinstance(value, str | PurePath) and value != "" and "\0" not in str(value)


def env_role(label: str, name: str, role_type: type[Env], required: bool = True) -> EnvRole:
    check_attributes(label, name, role_type, Env, EnvMixin)
    needs = {need: getattr(role_type, f"_{need}", 0) for need in vars(Resources())}
    for need, amount in needs.items():
        if not isinstance(amount, int) or amount < 0:
            raise FlowDefinitionError(f"{label}: the _{need} of {name!r} must be a whole number")
    image = role_type._image if issubclass(role_type, ImageEnvMixin) else ""
    if not isinstance(image, str):
        raise FlowDefinitionError(f"{label}: the _image of {name!r} must be an image's name")
    return EnvRole(
        name=name,
        cls=role_type,
        required=required,
        mixins=mixins_of(role_type, EnvMixin),
        needs=Resources(**needs),
        is_local=issubclass(role_type, LocalEnv),
        image=image,
    )


def declared_roles(
    label: str, collection: Any, base: type, names: Mapping[str, Any]
) -> Iterator[tuple[str, Any, bool]]:
    """Yield each role's name, type and whether it is required. `names` resolves annotations."""
    if not (isinstance(collection, type) and hasattr(collection, "__required_keys__")):
        raise FlowDefinitionError(
            f"{label}: {collection!r} must be a subclass of {base.__name__}Collection"
        )
    try:
        hints = typing.get_type_hints(collection, localns=dict(names), include_extras=True)
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        raise FlowDefinitionError(
            f"{label}: the roles of {collection.__name__} cannot be read ({error}): "
            "import what their annotations name at runtime"
        ) from None
    for name, hint in hints.items():
        # `__required_keys__` cannot see a NotRequired inside a string annotation.
        required = name in collection.__required_keys__
        while (origin := typing.get_origin(hint)) in (Required, NotRequired, typing.Annotated):
            if origin is not typing.Annotated:
                required = origin is Required
            hint = typing.get_args(hint)[0]
        if not (isinstance(hint, type) and issubclass(hint, base)):
            raise FlowDefinitionError(
                f"{label}: the type of {name!r} must be {base.__name__} or a subclass, not {hint!r}"
            )
        yield name, hint, required
