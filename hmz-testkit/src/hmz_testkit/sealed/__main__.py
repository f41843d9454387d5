"""Run a command sealed: an empty environment, a throwaway HOME and the scripted model."""

import argparse
import json
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from hmz_testkit.model import ModelRequest, ScriptedModel
from hmz_testkit.sealed import MissingProgram, Sealed


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m hmz_testkit.sealed", description=__doc__)
    parser.add_argument("--cwd", type=Path, help="run here, not in a throwaway git project")
    parser.add_argument("--log", type=Path, help="write each request to the model here, as JSON")
    parser.add_argument("--script", default="", help="the script for prompts that hold none")
    parser.add_argument("command")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    return parser


def _run(argv: list[str], cwd: Path, variables: dict[str, str]) -> int:
    with subprocess.Popen(argv, cwd=cwd, env=variables) as child:
        # The terminal sends Ctrl-C to the child too, and the model must stay up until it exits.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda received, _: child.send_signal(received))
        status = child.wait()
    return status if status >= 0 else 128 - status


def main() -> int:
    parser = _parser()
    options = parser.parse_args()

    def record(request: ModelRequest) -> None:
        if log:
            print(json.dumps(vars(request)), file=log, flush=True)

    try:
        with ExitStack() as stack:
            log = stack.enter_context(options.log.open("w")) if options.log else None
            sealed = stack.enter_context(Sealed(ScriptedModel(record)))
            sealed.model.default_script = options.script
            argv = [str(sealed.require(options.command).absolute()), *options.arguments]
            return _run(argv, options.cwd or sealed.project, sealed.variables)
    except (MissingProgram, OSError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    sys.exit(main())
