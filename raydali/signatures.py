"""Keeps the secret parts of web URLs out of graphs and datasets, and so out of pickles, errors and states.

Everything else knows a URL by its public name, which has no query and no password. Only this process's memory
holds the rest, and an actor is handed that as it starts.
"""

import hashlib
import re
from collections.abc import Callable, Mapping
from typing import Any

from raydali.errors import DatasetError

_URL = re.compile(r"(https?://)(?:([^/?#]*)@)?([^?#]*)(?:\?([^#]*))?")
_PROVIDERS = r"x-amz-.*|x-goog-.*|awsaccesskeyid|googleaccessid|signature|expires|policy|key-pair-id"
_AZURE = r"sig|s[deiprstv]|sip|spr|srt|ses|sdd|sk[a-z]{1,4}|s[a-z]?uoid|scid"
_MARK = "#query-"

WHOLE_URLS: dict[str, str] = {}
"""By public name."""


def public_name(path: str) -> str:
    """A web URL without its secrets, which are remembered, or any other path as it is.

    Signing a URL again does not change its name. Any other query may choose the file, so it leaves a digest.
    """
    if not (found := _URL.match(path)) or not (found[2] or found[4]):
        return path
    fields = [field for field in (found[4] or "").split("&") if field]
    names = [field.partition("=")[0].lower() for field in fields]
    is_signed = any(name == "sig" or name.endswith("signature") for name in names)
    signing = _AZURE if "sig" in names else _PROVIDERS
    rest = [
        it for it, name in zip(fields, names, strict=True) if not (is_signed and re.fullmatch(signing, name))
    ]
    name = found[1] + found[3]
    if rest:
        name += _MARK + hashlib.sha256("&".join(rest).encode(errors="surrogateescape")).hexdigest()[:16]
    WHOLE_URLS[name] = found[0]
    return name


def whole_url(name: str) -> str:
    """What `public_name` was last given for this name."""
    if _MARK in name and name not in WHOLE_URLS and _URL.match(name):
        raise DatasetError(
            f"Cannot read {name}: its query is never pickled. Give this process the URL, and open it here."
        )
    return WHOLE_URLS.get(name, name)


def call_knowing(whole_urls: Mapping[str, str], function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a function in a Ray task, which is handed the `WHOLE_URLS` of the process that sent it."""
    WHOLE_URLS.update(whole_urls)
    return function(*arguments)
