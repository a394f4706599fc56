"""Puts a server on loopback as far away as a bucket is.

Each request arrives one round trip late, and the first on a connection two, for TCP's handshake.
"""

import contextlib
import queue
import socket
import threading
import time
from multiprocessing import get_context

from tests.support.network import free_port, is_listening
from tests.support.servers import eventually

ROUND_TRIP = 0.02
_PIECE = 2**20
_PIECES_UNDER_WAY = 64


@contextlib.contextmanager
def delayed(port, seconds):
    """Give a port that leads to this one. The relay is a process of its own."""
    front = free_port()
    relay = get_context("spawn").Process(target=_run, args=(front, port, seconds))
    relay.start()
    try:
        eventually(lambda: is_listening(front))
        yield front
    finally:
        relay.kill()
        relay.join()


def _run(front, port, seconds):
    with socket.create_server(("127.0.0.1", front), backlog=1024) as listener:
        while True:
            _start(_relay, listener.accept()[0], port, seconds)


def _relay(client, port, seconds):
    """The pieces of one request are under way together, so it is late once and not for each."""
    established = time.monotonic() + seconds
    with client, socket.create_connection(("127.0.0.1", port)) as server:
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        under_way = queue.Queue(_PIECES_UNDER_WAY)
        threads = (
            _start(_send, _when_due(under_way), server),
            _start(_send, _received(server), client),
        )
        for piece in _received(client):
            under_way.put((max(time.monotonic(), established) + seconds, piece))
        under_way.put(None)
        for thread in threads:
            thread.join()


def _received(end):
    with contextlib.suppress(OSError):
        yield from iter(lambda: end.recv(_PIECE), b"")


def _when_due(under_way):
    for due, piece in iter(under_way.get, None):
        if (early := due - time.monotonic()) > 0:
            time.sleep(early)
        yield piece


def _send(pieces, end):
    for piece in pieces:
        with contextlib.suppress(OSError):
            end.sendall(piece)
    with contextlib.suppress(OSError):
        end.shutdown(socket.SHUT_WR)


def _start(work, *arguments):
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread
