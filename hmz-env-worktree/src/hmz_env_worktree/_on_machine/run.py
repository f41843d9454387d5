"""Calls `main` in the module that it is given, with JSON on stdin, and prints the result."""

import os
import sys

if __name__ == "__main__":
    here = os.path.dirname(os.path.realpath(__file__))
    parent, package = os.path.split(here)
    # Import this folder as a package, and the standard library before anything in PYTHONPATH.
    paths = [path for path in sys.path if path != here]
    sys.path[:] = [os.path.dirname(os.__file__), *paths, parent]
    import importlib
    import json

    module = importlib.import_module(f"{package}.{sys.argv[1]}")
    try:
        answer = module.main(**json.load(sys.stdin))
    except Exception as error:
        answer = {"error": f"{type(error).__name__}: {error}"}
    print(f"\n{json.dumps(answer)}")
