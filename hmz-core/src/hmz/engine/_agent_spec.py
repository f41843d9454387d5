"""The value of an `-a` argument."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from hmz.plugins import DriverSpec, Machine


@dataclass(frozen=True)
class AgentSpec:
    """The CLI, account, model and effort that fill an agent role.

    Attributes:
        driver: The CLI's driver.
        model: The model to ask for, or "" for the CLI's default.
        effort: The reasoning effort, or "" for the CLI's default.
        account: The name of an `[accounts]` table, or "" for the CLI's own login.
        variables: That account's environment variables, which may be secret.
        fallbacks: The agents to try, in order, when this one keeps failing.
    """

    driver: DriverSpec
    model: str = ""
    effort: str = ""
    account: str = ""
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    fallbacks: tuple[AgentSpec, ...] = ()

    def variables_on(self, machine: Machine) -> dict[str, str]:
        """Return what this agent's sessions get besides the machine's own variables."""
        return {**machine.cli_variables(self.driver.name), **self.variables}

    def __str__(self) -> str:
        """Return it as `-a` takes it: `CLI[@ACCOUNT][/MODEL][:EFFORT]`."""
        parts = {"@": self.account, "/": self.model, ":": self.effort}
        return self.driver.name + "".join(prefix + part for prefix, part in parts.items() if part)
