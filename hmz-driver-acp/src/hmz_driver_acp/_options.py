"""A session's config options: its model, its effort, and whatever else the profile sets."""

import re

from hmz.flows.errors import HarnessUnrecoverable, ModelUnavailable
from hmz.plugins import Json, JsonRpc, RpcError, SessionSetup, suggest
from hmz_driver_acp._failures import error_text
from hmz_driver_acp._profile import Profile

_MODEL = "model"
_EFFORT = "thought_level"


class ConfigOptions:
    """The options that a session offers, taken from the reply that opened it."""

    def __init__(self, rpc: JsonRpc, profile: Profile, session: str, opened: Json) -> None:
        self._rpc = rpc
        self._profile = profile
        self._session = session
        self._offered: list[Json] = opened.get("configOptions") or []
        # The older way to choose a model, which some CLIs have in place of an option.
        self._models: Json = opened.get("models") or {}

    @property
    def model(self) -> str:
        current = self._find(_MODEL).get("currentValue") or self._models.get("currentModelId")
        return self._model_name(current or "")

    async def choose(self, setup: SessionSetup) -> str | None:
        """Set every option. Return a warning if the model does not offer the effort."""
        for id, value in self._profile.options.items():
            await self._set(id, value)
        if setup.model and setup.model != self.model:
            await self._choose_model(setup.model)
        if not setup.effort:
            return None
        # After the model, because the efforts on offer depend on it.
        option = self._find(_EFFORT)
        if setup.effort in (efforts := _values(option)):
            await self._set(option["id"], setup.effort)
            return None
        offer = f"only {', '.join(efforts)}" if efforts else "no efforts"
        return (
            f"{self._profile.name} offers {offer} for {self.model or 'its model'}, "
            f"so {setup.effort!r} is ignored"
        )

    async def _choose_model(self, model: str) -> None:
        option, cli = self._find(_MODEL), self._profile.name
        if not option:
            await self._set_model(model)
            return
        values = {self._model_name(value): value for value in _values(option)}
        if model not in values:
            raise ModelUnavailable(f"{cli} has no model {model!r}: {suggest(model, values)}")
        await self._set(option["id"], values[model])

    async def _set_model(self, model: str) -> None:
        cli, listed = self._profile.name, self._models.get("availableModels") or ()
        ids = {self._model_name(one["modelId"]): one["modelId"] for one in listed}
        # The CLI may take a name that it does not list.
        id = ids.get(model, model)
        try:
            await self._rpc.call("session/set_model", {"sessionId": self._session, "modelId": id})
        except RpcError as error:
            if error.code == RpcError.METHOD_NOT_FOUND:
                message = f"{cli} does not let hmz choose a model: leave the model out of -a"
            else:
                hint = f": {suggest(model, ids)}" if ids else ""
                message = f"{cli} refused the model {model!r} ({error_text(error)}){hint}"
            raise ModelUnavailable(message) from None
        self._models["currentModelId"] = id

    async def _set(self, id: str, value: str) -> None:
        params = {"sessionId": self._session, "configId": id, "value": value}
        try:
            reply = await self._rpc.call("session/set_config_option", params)
        except RpcError as error:
            message = f"{self._profile.name} refused to set {id} to {value!r}: {error_text(error)}"
            raise HarnessUnrecoverable(message) from None
        self._offered = (reply or {}).get("configOptions") or self._offered

    def _find(self, category: str) -> Json:
        found = (one for one in self._offered if category in (one.get("category"), one.get("id")))
        return next(found, {})

    def _model_name(self, value: str) -> str:
        match = re.fullmatch(self._profile.model_name_pattern, value)
        return match[1] if match else value


def _values(option: Json) -> list[str]:
    """Return an option's values, flattening any groups."""
    groups = option.get("options") or ()
    return [one["value"] for group in groups for one in group.get("options", [group])]
