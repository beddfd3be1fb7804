"""Where the running layerkit came from, so that a generated project installs the same one.

layerkit is not on PyPI, and a bare ``layerkit`` would fetch whatever has that name there.
"""

import json
from pathlib import Path
from typing import Any
from urllib.parse import quote

from .credentials import without_credentials

#: The folder that holds the package: the checkout, where layerkit is installed as editable.
ROOT = Path(__file__).parents[2]


def layerkit_url() -> str | None:
    """Return a URL from which pip installs this layerkit, or None if pip recorded none."""
    if record := _record():
        return url_from_record(record)
    return ROOT.as_uri() if (ROOT / "templates" / "layers").is_dir() else None


def credentials_notice() -> str | None:
    """Say what `layerkit_url` leaves out of the URL that pip recorded, if anything."""
    record = _record()
    removed = without_credentials(record["url"]).removed if record else []
    if not removed:
        return None
    return (
        f"layerkit's URL was written without {' and '.join(removed)}, so it may need credentials."
    )


def url_from_record(record: dict[str, Any]) -> str:
    """Turn a PEP 610 record into a URL, without a password or token, as it will be published."""
    url, _, fragment = without_credentials(record["url"]).url.partition("#")
    if vcs := record.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    if folder := record.get("subdirectory"):
        fragment = f"subdirectory={folder}"
    if fragment:
        url += f"#{fragment}"
    return quote(url, safe="%/:@+#=&~[]")  # nothing is left that a shell or YAML would act on


def _record() -> dict[str, Any] | None:
    from importlib import metadata

    for distribution in metadata.distributions(name="layerkit"):
        if text := distribution.read_text("direct_url.json"):
            return dict(json.loads(text))
    return None
