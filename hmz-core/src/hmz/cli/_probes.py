"""`hmz doctor --probe`: running the plugins' probes on the CLIs that were found."""

import logging
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from hmz.cli._findings import Finding
from hmz.plugins import DriverSpec, Plugins, ProbeResult, hints, implementation_of

logger = logging.getLogger("hmz.doctor")


def probe_clis(plugins: Plugins, checked: Sequence[Finding]) -> Iterator[Finding]:
    """Probe each CLI that `checked` found, one at a time. Probing none is a problem."""
    statuses = {finding.subject: finding.status for finding in checked}
    any_probed = False
    for driver in plugins.drivers.values():
        status = statuses.get(driver.name, "absent")
        if driver.program is None or status == "absent":
            continue
        subject = f"probe {driver.name}"
        if status == "problem":
            yield Finding("warning", subject, "not probed: fix its problem above first")
            continue
        for result in _run_probe(driver, plugins):
            if result.status == "not probed":
                yield Finding("warning", subject, f"not probed: {result.detail}")
            else:
                any_probed = True
                yield Finding(
                    "ok" if result.status == "passed" else "problem", subject, result.detail
                )
    if not any_probed:
        yield Finding("problem", "probe", "no CLI was probed: install or fix one, as said above")


def _run_probe(driver: DriverSpec, plugins: Plugins) -> Sequence[ProbeResult]:
    spec = plugins.probes.get(driver.name) or plugins.probes.get("*")
    if spec is None:
        reason = "no plugin can run it without an account, so try it on a small task"
        if not plugins.probes:
            reason = f"install {hints.PROBES_DISTRIBUTION}"
        return [ProbeResult(status="not probed", detail=reason)]
    try:
        with _exit_on_termination():
            results = implementation_of(spec.name, spec.implementation)(driver)
    except Exception as error:
        logger.warning("the probe of %s raised", driver.name, exc_info=True)
        detail = f"the probe broke ({type(error).__name__}: {error}): HMZ_DEBUG=1 shows where"
        return [ProbeResult(status="failed", detail=detail)]
    return results or [ProbeResult(status="not probed", detail="its probe gave no result")]


@contextmanager
def _exit_on_termination() -> Iterator[None]:
    """Turn SIGTERM and SIGHUP into `SystemExit`, so that a probe cleans up after itself."""
    earlier = {
        number: signal.signal(number, lambda received, _: sys.exit(128 + received))
        for number in (signal.SIGTERM, signal.SIGHUP)
    }
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
