"""The demo's files, and the `demo` model, which has built-in scripts for the demo's tasks."""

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
BACKLOG = """\
- [ ] Add mean()
- [ ] Add spread()
- [ ] Make median() faster
"""
_MEAN = "\n\ndef mean(numbers):\n    return sum(numbers) / len(numbers)\n"
_SPREAD = "\n\ndef spread(numbers):\n    return max(numbers) - min(numbers)\n"
_LAST_LINE = "    return numbers[middle]\n"
_SORT = "    numbers = sorted(numbers)\n"


def script_for(prompt: str) -> str:
    """Return the script for a task, which depends on what the prompt says has gone wrong."""
    if "There are conflicts" in prompt:
        markers = "/^[<>]\\{7\\} /d; s/^=======$/\\\n/"
        keep_both = f"sed '{markers}' stats.py > both && mv both stats.py"
        return f"[[sleep: 0.3]] [[bash: {keep_both}]] [[say: Kept both new functions.]]"
    for name, function in (("mean()", _MEAN), ("spread()", _SPREAD)):
        if prompt.startswith(f"Add {name}"):
            return _edit_script(_LAST_LINE, _LAST_LINE + function, f"Added {name}.")
    if prompt.startswith("Make median() faster"):
        if "not accepted" in prompt:
            return "[[sleep: 0.3]] [[say: It cannot be both right and faster.]]"
        return _edit_script(_SORT, "", "Sorting was the slow part, so I took it out.")
    if "should be 2.5" in prompt:
        return _edit_script(
            _LAST_LINE,
            "    if len(numbers) % 2 == 0:\n"
            "        return (numbers[middle - 1] + numbers[middle]) / 2\n"
            "    return numbers[middle]\n",
            "The check wants 2.5 for four numbers. An even count now averages the middle two.",
        )
    return _edit_script(
        "    middle =",
        f"{_SORT}    middle =",
        "median() never sorted its input. It does now, so that should be all.",
    )


def _edit_script(old: str, new: str, report: str) -> str:
    edit = json.dumps({"file_path": "stats.py", "old_string": old, "new_string": new})
    return (
        '[[sleep: 0.3]] [[tokens: 40]] [[tool: Read {"file_path": "stats.py"}]]'
        f"[[sleep: 0.4]] [[tokens: 120]] [[tool: Edit {edit}]]"
        f"[[sleep: 0.3]] [[tokens: 30]] [[say: {report}]]"
    )
