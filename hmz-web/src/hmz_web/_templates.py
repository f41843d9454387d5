"""The Jinja environment, and the filters that templates use."""

import json
import os
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import jinja2

from hmz.plugins import strip_control_codes
from hmz.sdk.display import brief, cost_of, count, dollars, span
from hmz_web._forms.schema import schema_fields
from hmz_web._markup.markdown import render_markdown
from hmz_web._reading.run_list import status_of

_MAX_CHARACTERS = 50_000


def create_environment(names: Mapping[str, Any]) -> jinja2.Environment:
    """Return an environment that escapes every value. `names` are visible in all templates."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("hmz_web"),
        autoescape=True,
        auto_reload=False,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(names)
    environment.filters.update(
        as_text=_as_text,
        basename=os.path.basename,
        brief=brief,
        cost=lambda cost, priced=True: cost_of(cost, priced=priced),
        dollars=dollars,
        fields=schema_fields,
        local_time=lambda at: datetime.fromtimestamp(at).astimezone(),
        markdown=lambda text: render_markdown(_as_text(text)),
        sentence=lambda text: text[:1].upper() + text[1:],
        short_count=count,
        span=span,
        status=status_of,
        tilde=_with_tilde,
    )
    return environment


def _as_text(value: object) -> str:
    """Return a string without terminal codes, or else JSON, cut to what a page can show."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)
    if (extra := len(text) - _MAX_CHARACTERS) > 0:
        text = f"{text[:_MAX_CHARACTERS]}\n… and {extra:,} more characters"
    return strip_control_codes(text)


def _with_tilde(folder: str | Path) -> str:
    path, home = Path(folder), Path.home()
    return str("~" / path.relative_to(home) if path.is_relative_to(home) else folder)
