"""CLIs that hmz has never run, as their makers describe them. None declares more than a turn."""

from hmz.plugins import DriverSpec
from hmz_driver_acp._profile import Profile

_XDG_FOLDERS = ("~/.cache", "~/.config", "~/.local/share", "~/.local/state")


def unverified_specs() -> list[DriverSpec]:
    cursor = Profile(
        name="cursor-agent",
        command=("cursor-agent", "acp"),
        state=("~/.cursor", "~/.config/cursor"),
        auth_method="cursor_login",
    )
    mcode = Profile(name="mcode", command=("mcode", "acp"), state=("~/.minimax",))
    mimo = Profile(
        name="mimo",
        command=("mimo", "acp"),
        state=[f"{folder}/mimocode" for folder in _XDG_FOLDERS],
    )
    agy = Profile(name="agy", command=("agy", "acp"), state=("~/.gemini/antigravity-cli",))
    # An effort is set through ACP if the session offers it, and otherwise ignored with a warning.
    common = {"unverified": True, "efforts": ("low", "medium", "high")}
    return [
        cursor.spec(
            **common,
            install="curl https://cursor.com/install -fsS | bash",
            sign_in="run `cursor-agent login`, or set CURSOR_API_KEY",
        ),
        mcode.spec(**common, install="npm install -g @minimax-ai/code"),
        mimo.spec(**common, install="npm install -g @mimo-ai/cli", sign_in="run `mimo`"),
        agy.spec(**common, sign_in="run `agy`"),
    ]
