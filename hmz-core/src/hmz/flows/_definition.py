"""`@flow`."""

import inspect
import sys
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, overload
from weakref import WeakValueDictionary

from hmz.flows._flow import Flow, FlowParams
from hmz.flows._synchronous import SynchronousFlow
from hmz.flows.errors import FlowDefinitionError

_Result = TypeVar("_Result")

# By module and name, so that `:name` also finds a flow that was defined inside a function.
defined: "WeakValueDictionary[tuple[str, str], Flow[Any]]" = WeakValueDictionary()


@overload
def flow(function: Callable[[Any, str], object], /) -> Flow[Any]: ...


@overload
def flow(
    *,
    agents: type[Any],
    envs: type[Any],
    params: type[FlowParams],
    name: str | None = None,
    description: str | None = None,
    hidden: bool = False,
    resumable: bool = False,
) -> Callable[[Callable[..., Awaitable[_Result]]], Flow[_Result]]: ...


def flow(
    function: Callable[[Any, str], object] | None = None,
    /,
    *,
    agents: type[Any] | None = None,
    envs: type[Any] | None = None,
    params: type[FlowParams] | None = None,
    name: str | None = None,
    description: str | None = None,
    hidden: bool = False,
    resumable: bool = False,
) -> object:
    """Mark `async def f(task, *, agents, envs, params, ctx)` as a flow.

    Without arguments, mark a synchronous flow: `def run(agents: tuple[AgentBase], task)`.

    Args:
        agents: The `AgentCollection` that declares its agent roles.
        envs: The `EnvCollection` that declares its environment roles.
        params: The `FlowParams` class of its params.
        name: Its name. The default is the function's.
        description: One line for listings. The default is the docstring's first line.
        hidden: Leave it out of listings.
        resumable: Give it `ctx.state`.

    Raises:
        FlowDefinitionError: The name, the signature or a declaration is invalid.
    """
    caller = sys._getframe(1)
    # Keep the locals, to resolve annotations that name classes defined inside a function.
    names = {} if caller.f_locals is caller.f_globals else dict(caller.f_locals)
    if function is not None:
        return _register(SynchronousFlow(function, names))
    if agents is None or envs is None or params is None:
        raise FlowDefinitionError(
            "@flow needs agents=, envs= and params=: for a flow with none, "
            "give AgentCollection, EnvCollection or FlowParams itself"
        )

    def define(function: Callable[..., Awaitable[_Result]]) -> Flow[_Result]:
        flow_name = function.__name__ if name is None else name
        _check_definition(flow_name, function, params)
        created = Flow(
            function,
            agents=agents,
            envs=envs,
            params=params,
            name=flow_name,
            description=description or (inspect.getdoc(function) or "").partition("\n")[0],
            hidden=hidden,
            resumable=resumable,
            names=names,
        )
        return _register(created)

    return define


def _register(created: Flow[_Result]) -> Flow[_Result]:
    defined[created.function.__module__, created.name] = created
    return created


def _check_definition(name: str, function: Callable[..., object], params: object) -> None:
    if not name or any(char.isspace() or char in ":/#@" for char in name):
        raise FlowDefinitionError(f"{name!r} cannot name a flow: use letters, digits, - and _")
    if not inspect.iscoroutinefunction(function):
        raise FlowDefinitionError(f"{name}: a flow that declares its roles must be `async def`")
    try:
        inspect.signature(function).bind("", agents=None, envs=None, params=None, ctx=None)
    except TypeError as error:
        raise FlowDefinitionError(
            f"{name}: a flow takes (task, *, agents, envs, params, ctx), but this one: {error}"
        ) from None
    if not (isinstance(params, type) and issubclass(params, FlowParams)):
        raise FlowDefinitionError(f"{name}: params must be FlowParams or a subclass of it")
    if "budget" in params.model_fields:
        raise FlowDefinitionError(f"{name}: `-p budget` is the run's budget: rename that param")
