from pathlib import Path

import pytest

from hmz.flows import FlowRefError
from hmz_flowverse_git._remotes import Remote, parse_remote


@pytest.mark.parametrize(
    ("location", "url", "rev"),
    [
        ("git+https://host/a/b", "https://host/a/b", ""),
        ("git+https://me:p@ss@host:8/b@fix/x", "https://host:8/b", "fix/x"),
        ("https://token@host/b.git@pkg@1.0", "https://host/b.git", "pkg@1.0"),
        ("git+https://host/@scope/b", "https://host/@scope/b", ""),
        ("git+ssh://git@host/b", "ssh://git@host/b", ""),
        ("git+ssh://git@host:22/b@fix/x", "ssh://git@host:22/b", "fix/x"),
        ("git@host:a/b.git@v1", "git@host:a/b.git", "v1"),
        ("git+file:///a%20b@v1", "file:///a b", "v1"),
        ("file://../b", "file:///b", ""),
        ("file://localhost/a/b", "file:///a/b", ""),
        ("b@v1", "file:///project/b", "v1"),
    ],
)
def test_a_location_is_split(location, url, rev):
    assert parse_remote(location, Path("/project")) == Remote(url, rev)


def test_a_plain_path_is_taken_as_it_is(tmp_path):
    (tmp_path / "a%20b").mkdir()
    assert parse_remote("a%20b", tmp_path) == Remote(f"file://{tmp_path}/a%20b")


@pytest.mark.parametrize(
    "location",
    [
        "git+",
        "git+https://me:SECRET@host",
        "git+https://me:SECRET@host/b@",
        "git+https://me:SECRET/x@host/b",
        "git+https://host/b?token=SECRET",
        "git+ftp://me:SECRET@host/b",
        "git+ssh://-v/b",
        "git+-v:b",
    ],
)
def test_a_malformed_location_is_refused_without_its_secret(location):
    with pytest.raises(FlowRefError) as refusal:
        parse_remote(location, Path("/project"))
    assert "SECRET" not in str(refusal.value)
