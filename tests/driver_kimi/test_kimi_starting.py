import pytest

from hmz.flows import HarnessMissing, HarnessNotInstalled, HarnessRefused, ModelUnavailable

KIMI_CODE = 'test "$1" = --version && echo 2.1.0'
OLD_NODE = 'test "$1" = --version && echo v18.20.4'


@pytest.fixture
def install(sealed, monkeypatch):
    """Make these shell scripts the only programs on PATH."""

    def install(**scripts):
        folder = sealed.home / "bin"
        folder.mkdir()
        for name, script in scripts.items():
            (folder / name).write_text(f"#!/bin/sh\n{script}\n")
            (folder / name).chmod(0o755)
        monkeypatch.setenv("PATH", str(folder))

    return install


@pytest.mark.parametrize(
    ("scripts", "failure", "words"),
    [
        (
            {"kimi": "echo 'kimi, version 1.12.0'", "node": OLD_NODE},
            HarnessNotInstalled,
            "archived Python program",
        ),
        ({"kimi": KIMI_CODE}, HarnessMissing, r"Node\.js 22\.19 or later.*has none"),
        ({"kimi": KIMI_CODE, "node": OLD_NODE}, HarnessMissing, r"22\.19 or later.*has v18\.20\.4"),
    ],
)
async def test_a_wrong_installation_is_named(kimi, install, scripts, failure, words):
    install(**scripts)
    with pytest.raises(failure, match=words):
        await kimi.ask("Hello.")


async def test_an_unknown_model_is_refused_before_a_server_starts(kimi, install):
    install(kimi=KIMI_CODE, node="echo v22.19.0")
    with pytest.raises(ModelUnavailable, match=r"did you mean 'kimi-k2\.5'"):
        await kimi.ask("Hello.", agent="kimi/kimi-k25")


async def test_a_user_who_never_signed_in_is_told_how(kimi, install, sealed):
    install(kimi=KIMI_CODE, node="echo v22.19.0")
    (sealed.home / ".kimi-code" / "config.toml").unlink()
    with pytest.raises(HarnessRefused, match="kimi login"):
        await kimi.ask("Hello.")
