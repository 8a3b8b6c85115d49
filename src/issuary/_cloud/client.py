"""The official client, with our retries in place of its own. Its private parts are touched only here."""

import os
from functools import cache
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any
from urllib.parse import urljoin, urlsplit
from weakref import WeakSet

from issuary._cloud.retries import retrying
from issuary._cloud.streams import resumed_lines
from issuary.errors import MissingKeyError

if TYPE_CHECKING:
    from requests import Response, Session
    from scrapinghub import ScrapinghubClient

CONCURRENT_CALLS = 32


def build_client() -> "ScrapinghubClient":
    """Build a client with the API key and the endpoints of the environment. This sends no request."""
    from scrapinghub import ScrapinghubClient

    try:
        client = ScrapinghubClient(use_msgpack=False)
    except RuntimeError:
        raise MissingKeyError(
            "This needs Scrapy Cloud, and there is no API key. Set SH_APIKEY, or use the local cloud: "
            "run the script with `issuary run`, or start `issuary serve` and pass --project-id local."
        ) from None
    app, storage = client._connection, client._hsclient
    send = app._request

    def send_and_repeat_reads(url: str, data: Any, *args: Any) -> Any:
        return retrying(lambda: send(url, data, *args)) if data is None else send(url, data, *args)

    app._request = send_and_repeat_reads
    storage.retrier = SimpleNamespace(call=retrying)
    _take_over_resuming()
    check = _ReplyCheck()
    for session, url in ((app._session, app.url), (storage.session, storage.endpoint)):
        session.hooks["response"].append(check)
        session.trust_env = urlsplit(url).hostname != "127.0.0.1"  # No proxy can reach our loopback.
        _renew_connections(session)
        _sessions.add(session)
    return client


def _renew_connections(*sessions: "Session") -> None:
    for session in sessions:
        from requests.adapters import HTTPAdapter

        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(pool_maxsize=CONCURRENT_CALLS))


# A hook in a forked worker must not talk through its parent's connections.
_sessions: "WeakSet[Session]" = WeakSet()
os.register_at_fork(after_in_child=lambda: _renew_connections(*_sessions))


class _ReplyCheck:
    """A response hook that raises for error statuses before the client sees them.

    On its own, the client loses the status and the headers of some replies, and takes a 429 for a bad request.
    """

    def __init__(self) -> None:
        self._key_has_worked = False

    def __call__(self, response: "Response", **kwargs: Any) -> None:
        from requests import HTTPError
        from scrapinghub.client.exceptions import Unauthorized

        if response.status_code < 400:
            self._key_has_worked = True
            return
        # Reading the content frees the connection.
        response.content  # noqa: B018
        if response.status_code != 401:
            response.raise_for_status()
        refusal = Unauthorized(
            f"{urlsplit(response.url).netloc.rpartition('@')[2]} refused the API key. Check SH_APIKEY "
            "(or SHUB_APIKEY, SHUB_JOBAUTH or a .env file, whichever of these is set first).",
            HTTPError(response=response),
        )
        refusal.key_has_worked = self._key_has_worked
        raise refusal


@cache
def _take_over_resuming() -> None:
    """Make the client's iterators resume through `resumed_lines`.

    The client builds its readers as it goes, so their class is patched. Clients that we did not build are unaffected.
    """
    from scrapinghub.hubstorage.resourcetype import DownloadableResource

    stock = DownloadableResource._retry

    def read(
        resource: Any, send: Any, resume: bool = False, _path: Any = None, requests_params: Any = None, **params: Any
    ) -> Any:
        if not resume or getattr(resource.client, "session", None) not in _sessions:
            return stock(resource, send, resume, _path, requests_params, **params)
        return resumed_lines(
            lambda params: send(_path=_path, params=params, **requests_params), resource._add_key_meta(params)
        )

    DownloadableResource._retry = read


def open_storage(client: "ScrapinghubClient", path: str, params: dict[str, str]) -> "Response":
    """One streamed request for JSON lines, without retries."""
    storage = client._hsclient
    response: Response = storage.request(
        method="GET",
        url=f"{storage.endpoint.rstrip('/')}/{path}",
        params=params,
        headers={"Accept": "application/x-jsonlines"},
        auth=storage.auth,
        stream=True,
    )
    return response


def fetch_scrapy_settings(client: "ScrapinghubClient", project_id: int) -> dict[str, Any]:
    """The project's Scrapy settings in the dashboard. The client has no method for this."""
    app = client._connection
    url = urljoin(app.url, "settings/get.json")
    sections = retrying(
        lambda: app._session.get(url, params={"project": project_id}, timeout=app._connection_timeout).json()
    )
    return dict(sections.get("project_settings") or {})
