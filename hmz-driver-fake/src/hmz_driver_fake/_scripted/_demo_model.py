"""The demo's files, and the `demo` model, which has built-in scripts that fix their two bugs."""

import json

NAME = "demo"
TASK = "median() in stats.py gives wrong answers. Fix it."
FILES = {
    "stats.py": """\
def median(numbers):
    middle = len(numbers) // 2
    return numbers[middle]
""",
    "check.py": """\
from stats import median

for numbers, expected in ([1, 2, 3], 2), ([9, 1, 5], 5), ([4, 1, 3, 2], 2.5):
    if median(numbers) != expected:
        raise SystemExit(f"median({numbers}) should be {expected}, but is {median(numbers)}")
print("ok")
""",
}


def script_for(prompt: str) -> str:
    """Return the script that fixes the first bug, or the second once the check has reported it."""
    if "should be 2.5" in prompt:
        return _edit_script(
            "    return numbers[middle]\n",
            "    if len(numbers) % 2 == 0:\n"
            "        return (numbers[middle - 1] + numbers[middle]) / 2\n"
            "    return numbers[middle]\n",
            "The check wants 2.5 for four numbers. An even count now averages the middle two.",
        )
    return _edit_script(
        "    middle =",
        "    numbers = sorted(numbers)\n    middle =",
        "median() never sorted its input. It does now, so that should be all.",
    )


def _edit_script(old: str, new: str, report: str) -> str:
    edit = json.dumps({"file_path": "stats.py", "old_string": old, "new_string": new})
    return (
        '[[sleep: 0.3]] [[tokens: 40]] [[tool: Read {"file_path": "stats.py"}]]'
        f"[[sleep: 0.4]] [[tokens: 120]] [[tool: Edit {edit}]]"
        f"[[sleep: 0.3]] [[tokens: 30]] [[say: {report}]]"
    )
