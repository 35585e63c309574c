"""Keep one broken TLS connection from closing a Dask process's other connections.

When a peer has disconnected, CPython's `ssl` raises `BrokenPipeError` but leaves the error in
OpenSSL's thread-local queue (observed with Python 3.11 and OpenSSL 3.6). The next read on any
other connection of that thread then fails too. Dask serves all its connections from one thread,
so a worker that merely closes a connection would disconnect the client from the scheduler.
"""

import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Any


def _clear_errors_on_failure(method: Callable[..., Any]) -> Callable[..., Any]:
    def call_method(*args: Any, **kwargs: Any) -> Any:
        try:
            return method(*args, **kwargs)
        except OSError as error:
            if not isinstance(error, ssl.SSLError):
                # `ssl` has no function that clears the queue, but raising an SSLError does.
                with suppress(ssl.SSLError):
                    ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("invalid")
            raise

    return call_method


class ErrorClearingSocket(ssl.SSLSocket):
    """A TLS socket that clears OpenSSL's error queue after a system error."""

    do_handshake = _clear_errors_on_failure(ssl.SSLSocket.do_handshake)
    read = _clear_errors_on_failure(ssl.SSLSocket.read)
    send = _clear_errors_on_failure(ssl.SSLSocket.send)


def dask_setup(server: object = None) -> None:
    """Use `ErrorClearingSocket` in this process. Dask calls this hook in a preloaded module."""
    ssl.SSLContext.sslsocket_class = ErrorClearingSocket
