"""The network fence: which sessions are cut off, and refusing those that cannot be."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from hmz.engine._config import EngineConfig
from hmz.engine._reporter import Reporter
from hmz.flows import EnvUnavailable, HarnessSandboxed, PermissionKind, UnsupportedOperation
from hmz.flows._hosts import hosts_of_servers
from hmz.plugins import (
    DriverSpec,
    Host,
    Machine,
    PlannedSession,
    SessionHook,
    SessionSetup,
    events,
    hints,
)

_MAX_REFUSED_HOSTS = 20


class NetworkFence:
    """Takes a session's network away. A session hook then connects it to its model and hosts."""

    def __init__(
        self, hooks: Collection[SessionHook], config: EngineConfig, reporter: Reporter
    ) -> None:
        self._hooks = hooks
        self._config = config
        self._reporter = reporter
        self._refused: defaultdict[str, set[Host]] = defaultdict(set)

    async def able_machines(
        self, role: str, setup: SessionSetup, machines: Sequence[Machine]
    ) -> Sequence[Machine]:
        """Return those of `machines` that can fence this session's network, or all if it has none.

        Raises:
            HarnessSandboxed: None can, the fence is off, or no plugin serves the role's hosts.
        """
        if all(machine.is_offline for machine in machines) or not self._applies(role, setup):
            return machines
        if not self._config.is_fenced:
            raise _refusal(role, "the fence is off: run without --no-fence or `fence = false`")
        able, errors = [], []
        for machine in machines:
            try:
                await machine.check_network_fence()
                able.append(machine)
            except EnvUnavailable as error:
                errors.append(error)
        if not able:
            raise _refusal(role, f"its machine cannot do that, as {errors[0]}")
        return able

    async def cut_off(self, setup: SessionSetup, planned: PlannedSession) -> SessionSetup:
        """Return `setup` with a network of its own in which nothing answers, if it needs one."""
        role = planned.role.name
        if planned.machine.is_offline:
            permission = replace(setup.fence.permission, online=PermissionKind.NONE)
            fence = replace(setup.fence, permission=permission)
            setup = replace(setup, fence=fence, hosts=setup.hosts or ())
        if not self._applies(role, setup):
            return setup
        await self.able_machines(role, setup, [planned.machine])
        hosts = setup.hosts or ()
        instructions = "\n\n".join(filter(None, (setup.instructions, _describe(hosts))))
        return replace(
            setup,
            fence=replace(setup.fence, ports=()),
            hosts=(*hosts, *hosts_of_servers(setup.mcp_servers.values())),
            instructions=instructions,
        )

    async def check_model(
        self, setup: SessionSetup, planned: PlannedSession, driver: DriverSpec
    ) -> None:
        """Raise `HarnessSandboxed` if the CLI is cut off and cannot be pointed at an endpoint."""
        # A driver with no program calls its model, if it has one, from hmz's own process.
        if setup.fence.ports is None or setup.endpoint or not driver.program:
            return
        try:
            await planned.provider(setup)
        except UnsupportedOperation as error:
            reason = f"{driver.name} could then not reach its model ({error})"
            raise _refusal(planned.role.name, f"{reason}: use another CLI or account") from None

    def report_refusal(self, role: str, host: Host) -> None:
        """Emit `HostRefused`, once for each role and host."""
        refused = self._refused[role]
        if host in refused:
            return
        if len(refused) < _MAX_REFUSED_HOSTS:
            refused.add(host)
            self._reporter.emit(events.HostRefused(role=role, host=str(host)))
        else:
            self._reporter.warn_once(
                f"{role!r} was refused over {_MAX_REFUSED_HOSTS} hosts: the others are not listed"
            )

    def _applies(self, role: str, setup: SessionSetup) -> bool:
        if setup.fence.permission.online is not PermissionKind.NONE:
            return False
        if any(hook.connects_offline(setup) for hook in self._hooks):
            return True
        if setup.hosts is None:
            self._reporter.warn_once(
                f"{role!r} has online=NONE, which turns off its CLI's web tools: "
                "its shell commands can still reach the network, unless you pass --gateway"
            )
        elif self._config.enforces_hosts:
            raise HarnessSandboxed(
                f"{role!r} has _hosts, which no installed plugin enforces: "
                f"install {hints.HOSTS_DISTRIBUTION}"
            )
        return False


def _refusal(role: str, reason: str) -> HarnessSandboxed:
    return HarnessSandboxed(f"{role!r} must be cut off from the network, but {reason}")


def _describe(hosts: Collection[Host]) -> str:
    listed = f", and {', '.join(map(str, hosts))} (through $HTTPS_PROXY)" if hosts else ""
    return (
        f"On the network you can reach only servers that you start on localhost{listed}; "
        "any other host is refused on purpose, so say what you needed instead of working around it."
    )
