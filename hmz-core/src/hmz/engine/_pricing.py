"""Pricing usage, and refusing a budget that could never stop an agent."""

from collections.abc import Callable
from dataclasses import dataclass, field

from hmz.engine._agent_spec import AgentSpec
from hmz.engine._ledger import Ledger
from hmz.flows import InputError
from hmz.plugins import Spend


@dataclass(frozen=True)
class Pricing:
    price: Callable[[Spend], float | None]
    """Returns US dollars, or None if the model has no known price."""
    settings_file: str
    """Where the user can add a price."""
    billed_models: dict[str, str] = field(default_factory=dict)
    """What `Driver.billed_model` said of each agent that it was asked about."""

    def billed_name(self, agent: AgentSpec, requested: str) -> str:
        """Return the driver's name for a model that its CLI requested, which may add a provider."""
        billed = self.billed_models.get(str(agent), agent.model)
        return billed if billed.endswith(f"/{requested}") else requested

    def unpriced_warning(self, model: str) -> str:
        return (
            f"{model} has no known price, so its cost is not counted: "
            f"give one under [prices] in {self.settings_file}"
        )

    def check_unpriced(self, ledger: Ledger, agent: AgentSpec, model: str = "") -> None:
        """Raise `InputError` unless a limit other than cost can stop this unpriced agent."""
        add_price = f'price it under [prices."{model or "MODEL"}"] in {self.settings_file}, or '
        if ledger.has_ceiling:
            raise InputError(
                f"the cost of {agent} cannot be known, so the max cost could never stop it: "
                f"{add_price * (agent.driver.reports != 'nothing')}"
                "use --max-cost inf with a limit such as -p budget.duration=1h"
            )
        if agent.driver.reports == "nothing":
            if not ledger.is_enforceable_with({"duration"}):
                raise InputError(
                    f"{agent} reports neither cost nor tokens, so this budget could never "
                    "stop it: add a limit such as -p budget.duration=1h"
                )
        elif not ledger.is_enforceable_with({"duration", "output_tokens"}):
            raise InputError(
                f"the cost of {agent} cannot be known, so a budget of cost alone could never "
                f"stop it: {add_price}add -p budget.output_tokens=N or -p budget.duration=1h"
            )
