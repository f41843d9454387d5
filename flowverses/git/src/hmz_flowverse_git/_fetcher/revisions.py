"""Resolves a branch, tag or commit id to a commit, downloading as little as the remote allows."""

import difflib
import re
from contextlib import suppress

from dulwich.objects import Commit, ObjectID, Tag
from dulwich.repo import Repo

from hmz_flowverse_git._fetcher import FetchError
from hmz_flowverse_git._fetcher.connection import Connection

_ID = re.compile(r"[0-9a-fA-F]{4,64}")
_FULL_ID = re.compile(r"[0-9a-fA-F]{40}|[0-9a-fA-F]{64}")
_BRANCH_OR_TAG = re.compile(r"refs/(?:heads|tags)/([^^]+)")


def resolve_ref(refs: dict[str, str], rev: str) -> tuple[str, str]:
    """Return the object id to fetch for `rev`, and its commit id as far as `refs` tell.

    Both are abbreviated if `rev` is an abbreviated id.
    """
    # Use git's lookup order. A branch named like a full commit id is ignored.
    names = (rev or "HEAD", f"refs/{rev}", f"refs/tags/{rev}", f"refs/heads/{rev}")
    for name in () if _FULL_ID.fullmatch(rev) else names:
        if name in refs:
            return refs[name], refs.get(f"{name}^{{}}", refs[name])
    if _ID.fullmatch(rev):
        return rev.lower(), rev.lower()
    known = [found[1] for ref in refs if (found := _BRANCH_OR_TAG.fullmatch(ref))]
    if not known:
        raise FetchError("missing", "it has no commits")
    cause = f"it has no branch or tag {rev!r}" if rev else "it has no default branch"
    near = difflib.get_close_matches(rev, known) or known[:5]
    raise FetchError("missing", f"{cause}: try @{', @'.join(near)}")


def download(connection: Connection, into: Repo, refs: dict[str, str], wanted: str) -> Commit:
    if _FULL_ID.fullmatch(wanted):
        # Try a shallow fetch first. Some remotes refuse that, or a commit that no ref points to.
        with suppress(Exception):
            connection.fetch(into, {wanted}, depth=1)
    if not _matching(into, wanted):
        tips = {sha for ref, sha in refs.items() if _BRANCH_OR_TAG.fullmatch(ref)}
        connection.fetch(into, tips | {wanted}.intersection(refs.values()))
    commits = _matching(into, wanted)
    if len(commits) != 1:
        raise FetchError(
            "missing", f"it has {'more than one' if commits else 'no'} commit {wanted}"
        )
    return commits[0]


def _matching(repository: Repo, start: str) -> list[Commit]:
    commits: dict[ObjectID, Commit] = {}
    for sha in repository.object_store:
        if sha.startswith(start.encode()):
            found = repository[sha]
            while isinstance(found, Tag):
                found = repository[found.object[1]]
            if isinstance(found, Commit):
                commits[found.id] = found
    return list(commits.values())
