"""Making text safe to show or store, and suggesting corrections."""

import difflib
import re
import shlex
from collections.abc import Iterable, Sequence

_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# An ssh URL's user is an address, not a secret; over HTTP a lone user is often a token.
_CREDENTIALS = re.compile(
    r"(?i)(?<=http://)[^/\s]*@|(?<=https://)[^/\s]*@|(?<=://)[^/\s:]*:[^/\s]*@"
)


def strip_control_codes(text: str) -> str:
    """Remove everything that a terminal would act on from `text`, except newlines and tabs."""
    return _CONTROL.sub("", _ESCAPE_SEQUENCE.sub("", text))


def without_credentials(text: str) -> str:
    """Remove passwords and tokens from the URLs in `text`."""
    return _CREDENTIALS.sub("", text)


def near_match(word: str, known: Iterable[str]) -> str | None:
    """Return the item of `known` that `word` is probably a misspelling of, if any."""
    return next(iter(difflib.get_close_matches(word, list(known), n=1)), None)


def suggest(word: str, known: Iterable[str]) -> str:
    """Return the hint for an unknown word: "did you mean ...?", or else all the choices."""
    choices = list(known)
    if match := near_match(word, choices):
        return f"did you mean {match!r}?"
    return f"choose from {', '.join(choices)}" if choices else "there are none"


def dollars(cost: float) -> str:
    """Format US dollars, as `$1.50`, or as `$0.0004` below one cent."""
    return f"${cost:.4f}" if 0 < cost < 0.01 else f"${cost:.2f}"


def command_line(command: Sequence[str] | str) -> str:
    """Return a script as it is, or a list of arguments as a line of shell."""
    return command if isinstance(command, str) else shlex.join(command)


def well_formed(text: str) -> str:
    """Join the surrogate pairs in `text` and replace lone halves, which UTF-8 cannot encode."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
