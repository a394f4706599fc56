"""Lets urllib keep its connections open. Proxies and redirects stay its own work.

A request may be sent twice, so it must be one that can be repeated, as `with_retries` asks too.
"""

from __future__ import annotations

import functools
import http.client
import os
import select
import ssl
import threading
import time
import urllib.error
import urllib.request
from typing import Any, NamedTuple

_MOST_IDLE = 64
_LONGEST_IDLE = 30.0
"""A NAT forgets an idle connection without a word, and a request on that waits for its timeout."""


class _Idle(NamedTuple):
    route: object
    connection: http.client.HTTPConnection
    since: float


class _Pool:
    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._idle: list[_Idle] = []
        self.lock = threading.Lock()

    def take(self, route: object) -> http.client.HTTPConnection | None:
        with self.lock:
            self._trim()
            for at in reversed(range(len(self._idle))):
                if self._idle[at].route == route:
                    connection = self._idle.pop(at).connection
                    if _is_silent(connection):
                        return connection
                    connection.close()
        return None

    def put(self, route: object, connection: http.client.HTTPConnection) -> None:
        with self.lock:
            self._idle.append(_Idle(route, connection, time.monotonic()))
            self._trim()

    def _trim(self) -> None:
        idle, oldest = self._idle, time.monotonic() - _LONGEST_IDLE
        while idle and (len(idle) > _MOST_IDLE or idle[0].since < oldest):
            idle.pop(0).connection.close()


_pool = _Pool()
os.register_at_fork(after_in_child=_pool.forget)


class _Response(http.client.HTTPResponse):
    route: object = None
    connection: http.client.HTTPConnection | None = None

    def close(self) -> None:
        super().close()
        if self.connection:
            self.connection.close()


def release(response: object) -> None:
    """Call it unless reading failed. The connection serves again if the answer was read whole."""
    if not (isinstance(response, _Response) and (connection := response.connection)):
        return
    # After a server's own fault, a new connection may reach another server.
    if connection.sock and response.isclosed() and not response.length and response.status < 500:
        response.connection = None
        _pool.put(response.route, connection)


class Handler(urllib.request.HTTPHandler, urllib.request.HTTPSHandler):
    def __init__(self) -> None:
        # Not HTTPSHandler's, which loads the certificates even if no request needs them.
        urllib.request.AbstractHTTPHandler.__init__(self)

    def http_open(self, req: urllib.request.Request) -> http.client.HTTPResponse:
        return _open(req, http.client.HTTPConnection)

    def https_open(self, req: urllib.request.Request) -> http.client.HTTPResponse:
        return _open(req, http.client.HTTPSConnection, context=_certificates())


@functools.lru_cache(maxsize=None)
def _load_certificates() -> ssl.SSLContext:
    return ssl.create_default_context()


def _certificates() -> ssl.SSLContext:
    """Loading them takes longer than most requests, so threads that start together do it once."""
    with _pool.lock:
        return _load_certificates()


def _open(
    asked: urllib.request.Request, kind: type[http.client.HTTPConnection], **options: Any
) -> http.client.HTTPResponse:
    headers = {name.title(): value for name, value in asked.header_items()}
    headers.update((name.title(), value) for name, value in asked.unredirected_hdrs.items())
    tunnel = getattr(asked, "_tunnel_host", None)
    # The server at a tunnel's end must not see the proxy's password.
    login = headers.pop("Proxy-Authorization", None) if tunnel else None
    route = kind, asked.host, tunnel, login

    def send(connection: http.client.HTTPConnection) -> _Response:
        connection.response_class = _Response
        try:
            connection.request(asked.get_method(), asked.selector, asked.data, headers)
            response = connection.getresponse()
        except BaseException:
            connection.close()
            raise
        assert isinstance(response, _Response)
        response.route, response.connection = route, connection
        vars(response).update(url=asked.full_url, msg=response.reason)  # As urllib's own has them.
        return response

    try:
        if used := _pool.take(route):
            try:
                return send(used)
            except (ConnectionError, ssl.SSLError):
                pass  # The server closed it while the request was on its way.
        fresh = kind(asked.host, timeout=asked.timeout, **options)
        if tunnel:
            fresh.set_tunnel(tunnel, headers={"Proxy-Authorization": login} if login else {})
        return send(fresh)
    except OSError as error:
        raise urllib.error.URLError(error) from None


def _is_silent(connection: http.client.HTTPConnection) -> bool:
    """Whatever comes unasked is the server's farewell, and no answer to the next request."""
    watch = select.poll()
    watch.register(connection.sock, select.POLLIN)
    return not watch.poll(0)
