"""Taking out of a URL whatever may be a secret."""

import re
from typing import NamedTuple
from urllib.parse import urlsplit, urlunsplit

#: What stands in a path where a token stood.
_PLACEHOLDER = "TOKEN"
#: The options that pip reads from a fragment.
_PIP_OPTION = re.compile(r"(egg|subdirectory|md5|sha\d+)=[\w./%-]+")
#: Tokens that are known by their prefix or their form: GitHub's, GitLab's and others', JWT, UUID.
_KNOWN_TOKEN = re.compile(
    r"\b(gh[pousr]_|github_pat_|gl[a-z]{2,4}-|hf_|pypi-|eyJ)[\w-]{20}"
    r"|[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
)
#: The segment after one of these is a token.
_BEFORE_A_TOKEN = {"t", "priv", "token"}
#: The segment after one of these names a commit, and a commit's hash is no secret.
_BEFORE_A_COMMIT = {
    "archive",
    "blob",
    "get",
    "raw",
    "resolve",
    "tar.gz",
    "tarball",
    "zip",
    "zipball",
}


class PublicUrl(NamedTuple):
    """A URL that can be published."""

    url: str
    #: What was taken out, in words: ``"its query"``.
    removed: list[str]


def without_credentials(url: str) -> PublicUrl:
    """Remove the login, the query, the fragment but for pip's options, and tokens in the path."""
    old = urlsplit(url)
    login, _, host = old.netloc.rpartition("@")
    options = [option for option in old.fragment.split("&") if _PIP_OPTION.fullmatch(option)]
    new = old._replace(
        netloc=old.netloc if login == "git" else host,
        path=old.path if old.scheme == "file" else _public_path(old.path),
        query="",
        fragment="&".join(options),
    )
    changes = {
        "its login": new.netloc != old.netloc,
        "what looks like a token in its path": new.path != old.path,
        "its query": new.query != old.query,
        "its fragment": new.fragment != old.fragment,
    }
    return PublicUrl(urlunsplit(new), [part for part, is_changed in changes.items() if is_changed])


def _public_path(path: str) -> str:
    """Drop parameters such as ``;jsessionid=...``, and replace each segment that is a token."""
    segments = [segment.partition(";")[0] for segment in path.split("/")]
    public = segments.copy()
    for index in range(1, len(segments)):
        previous, segment = segments[index - 1], segments[index]
        is_last = index == len(segments) - 1
        is_commit = previous in _BEFORE_A_COMMIT and re.match(r"[0-9a-f]{40}\b", segment)
        is_announced = previous in _BEFORE_A_TOKEN and not is_last
        if is_announced or (_looks_random(segment) and not is_commit):
            public[index] = _PLACEHOLDER
    return "/".join(public)


def _looks_random(segment: str) -> bool:
    """Tell a token from a name such as ``ResearchGroup2024``, which has one run of digits."""
    if _KNOWN_TOKEN.search(segment):
        return True
    for word in re.findall("[A-Za-z0-9]{16,}", segment):
        has_scattered_digits = re.search(r"\d[A-Za-z]+\d", word)
        has_scattered_capitals = len(re.findall("[a-z0-9][A-Z](?![a-z]{2})", word)) > 1
        if has_scattered_digits or has_scattered_capitals:
            return True
    return False
