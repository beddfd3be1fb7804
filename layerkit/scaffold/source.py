"""Where the running layerkit came from, so that a generated project installs the same one.

layerkit is not on PyPI, and a bare ``layerkit`` would fetch whatever has that name there.
"""

import json
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

#: The folder that holds the package: the checkout, where layerkit is installed as editable.
ROOT = Path(__file__).parents[2]


def layerkit_url() -> str | None:
    """Return a URL from which pip installs this layerkit, or None if pip recorded none."""
    from importlib import metadata

    for distribution in metadata.distributions(name="layerkit"):
        if record := distribution.read_text("direct_url.json"):
            return url_from_record(json.loads(record))
    return ROOT.as_uri() if (ROOT / "templates" / "layers").is_dir() else None


def url_from_record(record: dict[str, Any]) -> str:
    """Turn a PEP 610 record into a URL, without a password or token, as it will be published."""
    url: str = record["url"]
    user, at, _ = urlsplit(url).netloc.rpartition("@")
    if at and user != "git":
        url = url.replace(f"{user}@", "", 1)
    if vcs := record.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    if folder := record.get("subdirectory"):
        url += f"#subdirectory={folder}"
    return quote(url, safe="%/:@+#=&?~[]")  # nothing is left that a shell or YAML would act on
