"""Parsing a command whose last argument is free text, such as a task or an answer."""

import re
from typing import Any

from typer.core import TyperCommand

from hmz.flows import InputError


class TextCommand(TyperCommand):
    """Accepts a text that starts with dashes, and explains a text that was not quoted."""

    allow_extra_args = True

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # A pasted Markdown list or front matter starts with dashes, but is not an option.
        if "--" not in args and (texts := [one for one in args if re.match(r"-+\s", one)]):
            args = [*(one for one in args if one not in texts), "--", *texts]
        if (extra := super().parse_args(ctx, args)) and not ctx.resilient_parsing:
            name = [one.name for one in self.params if one.param_type_name == "argument"][-1]
            raise InputError(
                f"the {name} is one argument, but {extra[0]!r} follows it: quote it all"
            )
        return extra
