"""Says what to use instead of Humanize's private `hmz.runtime` modules."""

raise ModuleNotFoundError(
    "hmz.runtime is private to Humanize, and this hmz does not have it: import a flow's names and "
    "`load` from hmz.flows, `run_fake` and the fakes from hmz.sdk.fakes, and `Hmz` from hmz.sdk "
    "to run or list flows"
)
