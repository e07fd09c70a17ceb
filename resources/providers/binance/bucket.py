"""Listing the folders and files of the S3 bucket behind Binance's archive. Binance does not document it."""

from collections.abc import Iterator
from xml.etree import ElementTree

from resources.core.errors import ProviderError
from resources.providers.http.client import Http

_URL = "https://s3-ap-northeast-1.amazonaws.com/data.binance.vision"


def names_in(http: Http, folder: str, after: str = "") -> Iterator[str]:
    """What lies directly in `folder`, in order, page after page. A reply that is no listing is an error."""
    marker = after and folder + after
    while True:
        params = {"delimiter": "/", "prefix": folder} | ({"marker": marker} if marker else {})
        paths, following = http.parsed(_URL, _page, "a listing of the archive", params)
        yield from (path.removeprefix(folder).rstrip("/") for path in paths if path.startswith(folder))
        if following is None:
            return
        if following in (marker, "") or following.encode() < marker.encode():
            raise ProviderError(f"The listing of {folder} at {http.located(_URL)} does not move on.")
        marker = following


def _page(body: bytes) -> tuple[list[str], str | None]:
    try:
        root = ElementTree.fromstring(body)
    except ElementTree.ParseError as error:
        raise ValueError(error) from None
    if not root.tag.endswith("ListBucketResult"):
        raise ValueError("not a listing")
    found = (*root.iterfind("{*}CommonPrefixes/{*}Prefix"), *root.iterfind("{*}Contents/{*}Key"))
    paths = [element.text or "" for element in found]
    more = root.findtext("{*}IsTruncated", "").strip().lower() == "true"
    return paths, (root.findtext("{*}NextMarker") or max(paths, default="")) if more else None
