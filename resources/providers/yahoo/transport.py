"""yfinance carries our requests, as it knows the cookies, consent pages and browser that Yahoo wants.

Its frames are not used: they hide errors, drop a dividend's currency, and come from a cache.
"""

from typing import Any
from urllib.parse import urlsplit

import httpx
from curl_cffi import requests
from yfinance.data import YfData
from yfinance.exceptions import YFException, YFRateLimitError


class _Session(requests.Session):
    """`base_url` takes the place of every host that yfinance calls."""

    def __init__(self, base_url: str | None) -> None:
        super().__init__(impersonate="chrome", use_thread_local_curl=False)
        self._mirror = base_url

    def request(self, method: Any, url: str, *arguments: Any, **options: Any) -> Any:
        if self._mirror and not url.startswith(f"{self._mirror}/"):
            url = self._mirror + urlsplit(url)._replace(scheme="", netloc="").geturl()
        return super().request(method, url, *arguments, **options)


class Yfinance(httpx.BaseTransport):
    def __init__(self, base_url: str | None) -> None:
        self._session = _Session(base_url)
        # Calling the class would give the process's one instance, and take over the user's own yfinance.
        self._data: YfData = type.__call__(YfData, self._session)

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        url, seconds = request.url, request.extensions["timeout"]["read"]
        try:
            reply = self._data.get(str(url.copy_with(query=None)), dict(url.params), timeout=seconds)
        except YFRateLimitError:
            return httpx.Response(429)
        except requests.exceptions.Timeout as error:
            raise httpx.ReadTimeout(str(error)) from error
        except (OSError, YFException) as error:
            raise httpx.TransportError(str(error)) from error
        return httpx.Response(reply.status_code, text=reply.text)

    def close(self) -> None:
        self._session.close()
