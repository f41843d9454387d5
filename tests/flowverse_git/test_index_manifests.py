"""Reading an index's manifests and choosing versions, with no repository."""

import pytest

from hmz.flows import FlowNotFound
from hmz_flowverse_git._releases import Releases

COMMIT = "1" * 40
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


class Folder:
    def __init__(self, path):
        self.path, self.warnings = path, []

    def write(self, folder, more="", **fields):
        name, _, version = folder.rpartition("/")
        fields = {"name": name, "version": version, "repo": "o/r", "commit": COMMIT} | fields
        file = self.path / folder / "flow.yaml"
        file.parent.mkdir(parents=True)
        file.write_text("".join(f"{key}: {value}\n" for key, value in fields.items()) + more)
        return file

    def open(self):
        return Releases("hub", self.path, self.warnings.append)

    def resolve(self, name):
        releases = self.open()
        return [str(one) for one in releases.with_dependencies(releases.choose(name))]


@pytest.fixture
def index(tmp_path):
    return Folder(tmp_path / "flows")


@pytest.mark.parametrize(
    ("wanted", "version"),
    [
        ("", "1.10.0"),
        ("*", "1.10.0"),
        ("~1.9", "1.9.0"),
        ("^0.2.0", "0.2.1"),
        (">=0.1.0, <1.0.0", "0.3.0"),
        ("==0.2.1", "0.2.1"),
        ("0.1.x || 0.2.x", "0.2.1"),
        (">=2.0.0-rc.1", "2.0.0-rc.10"),
        ("2.0.0-rc.2", "2.0.0-rc.2"),
    ],
)
def test_the_newest_release_in_the_range_is_chosen(index, wanted, version):
    for listed in ("0.2.1", "0.3.0", "1.9.0", "1.10.0", "2.0.0-rc.2", "2.0.0-rc.10"):
        index.write(f"a/{listed}")
    assert index.open().choose("a", wanted).version == version


def test_a_prerelease_is_the_default_only_where_there_is_nothing_else(index):
    index.write("a/1.0.0-alpha")
    index.write("a/1.0.0-beta")
    assert index.resolve("a") == ["a@1.0.0-beta"]


@pytest.mark.parametrize("empty", ["", "~", "null", "''", "{}", "[]"])
def test_an_empty_key_is_absent_and_an_unknown_one_is_ignored(index, empty):
    optional = dict.fromkeys(("description", "ref", "subdir", "license", "dependencies"), empty)
    index.write("ann/a/1.0.0", "tags: [{x: 2026-13-45}]", name="a", **optional)
    release = index.open().choose("ann/a")
    assert (release.commit, release.remote.url) == (COMMIT, "https://github.com/o/r")
    assert (str(release.subdir), release.description, release.dependencies) == (".", "", {})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_manifest_saved_on_windows_is_read(index, encoding):
    file = index.write("a/1.0.0", description='"Caf\\u00e9\\e[2J\\n  $(id)"')
    file.write_text(file.read_text(), encoding=encoding, newline="\r\n")
    assert index.open().choose("a").description == "Café $(id)"


@pytest.mark.parametrize(
    "url",
    ["https://example.com:8443/a/b.git", "git@example.com:a/b.git", "ssh://git@example.com/~a/b"],
)
def test_a_repo_may_be_a_git_url(index, url):
    index.write("a/1.0.0", repo=url)
    assert index.open().choose("a").remote.url == url


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"more": "- ["}, "not valid YAML at line 5"),
        ({"more": "\0"}, "control character"),
        ({"more": "---\nname: a"}, "not valid YAML"),
        ({"more": "? [a]\n: b"}, "not valid YAML"),
        ({"more": BOMB}, "YAML alias"),
        ({"more": "x: " + "[" * 5000}, "nested"),
        ({"more": "#" * 70_000}, "over 64 KiB"),
        ({"more": "x: !!python/object/apply:os.getpid []"}, "YAML tag"),
        ({"more": f"commit: {'2' * 40}"}, "a key twice"),
        ({"name": "b"}, "name 'b' is not that of its folder"),
        ({"version": "2.0"}, "'2.0' is not SemVer"),
        ({"version": "2.0.1"}, "2.0.1 is not that of its folder"),
        ({"commit": ""}, "no commit"),
        ({"commit": "main"}, "not a full commit id"),
        ({"commit": "[a]"}, "commit must be text"),
        ({"subdir": "a/../.."}, "inside the repository"),
        ({"subdir": "/etc"}, "inside the repository"),
        ({"subdir": '"a\\0"'}, "inside the repository"),
        ({"dependencies": "[b]"}, "must map"),
        ({"dependencies": "{../b: '*'}"}, "not NAME or USER/NAME"),
        ({"dependencies": "{b: latest}"}, "not a range"),
        ({"repo": "../r"}, "neither OWNER/REPO"),
        ({"repo": "o/.."}, "neither OWNER/REPO"),
        ({"repo": "o/r@main"}, "neither OWNER/REPO"),
        ({"repo": "ext::true"}, "neither OWNER/REPO"),
        ({"repo": "ssh://-oX@host.invalid/r"}, "neither OWNER/REPO"),
        ({"repo": "git@-oX:r"}, "neither OWNER/REPO"),
        ({"repo": "ssh://host.invalid/r%27;true"}, "neither OWNER/REPO"),
        ({"repo": "git@host.invalid:r';true"}, "neither OWNER/REPO"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_manifest_is_named_and_an_older_one_serves(index, fields, reason):
    index.write("a/1.0.0")
    index.write("a/2.0.0", **fields)
    assert index.resolve("a") == ["a@1.0.0"]
    (warning,) = index.warnings
    assert warning.startswith("'flows/a/2.0.0/flow.yaml' in @hub is broken: ")
    with pytest.raises(FlowNotFound, match=reason):
        index.open().choose("a", "2.0.0")


def test_a_folder_that_cannot_name_a_flow_is_named_as_text_and_a_symlink_is_not_followed(index):
    index.write("a/1.0.0")
    index.write("$(id)\x1b[2J/1.0.0")
    (index.path / "loop").symlink_to(".")
    releases = index.open()
    releases.warn_of_all_broken()
    assert list(releases.files) == ["a"]
    assert [one.split(" in ")[0] for one in index.warnings] == [
        r"'flows/$(id)\x1b[2J/1.0.0/flow.yaml'"
    ]


def test_each_flow_gets_the_version_that_it_asks_for(index):
    index.write("top/1.0.0", dependencies="{left: , ann/right: ^1, base: ^1}")
    index.write("left/1.0.0", dependencies="{base: ^1}")
    index.write("ann/right/1.0.0", dependencies="{base: ^2}")
    index.write("base/1.0.0")
    index.write("base/2.0.0")
    assert index.resolve("top") == [
        "base@1.0.0",
        "left@1.0.0",
        "base@2.0.0",
        "ann/right@1.0.0",
        "top@1.0.0",
    ]


@pytest.mark.parametrize(
    ("needs", "message"),
    [
        ("{a: '*'}", "cycle: a@1.0.0 -> b@1.0.0 -> a"),
        ("{b: '*'}", "cycle: a@1.0.0 -> b@1.0.0 -> b"),
        ("{c: ^2}", r"b@1.0.0 -> c\): @hub has no c in '\^2': it lists 1.0.0"),
        ("{d: ^1}", "lists no flow called 'd'"),
        ("{n0: }", "needs over 100 flows"),
    ],
)
def test_dependencies_that_cannot_be_met_are_refused(index, needs, message):
    index.write("a/1.0.0", dependencies="{b: ^1}")
    index.write("b/1.0.0", dependencies=needs)
    index.write("c/1.0.0")
    for number in range(100 if "n0" in needs else 0):
        index.write(f"n{number}/1.0.0", dependencies=f"{{n{number + 1}: }}")
    with pytest.raises(FlowNotFound, match=message):
        index.resolve("a")
