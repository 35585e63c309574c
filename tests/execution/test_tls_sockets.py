import socket
import ssl
from contextlib import suppress

import pytest
from distributed import Security

from phonoprobe.execution import tls_sockets


def create_tls_pair(security):
    """Return the non-blocking server and client sockets of an established connection."""
    server, client = socket.socketpair()
    server = security.get_listen_args("scheduler")["ssl_context"].wrap_socket(server, True, False)
    client = security.get_connection_args("client")["ssl_context"].wrap_socket(client, False, False)
    for endpoint in [client, server] * 3:
        endpoint.setblocking(False)
        with suppress(ssl.SSLWantReadError):
            endpoint.do_handshake()
    return server, client


def test_dask_setup_isolates_broken_connection(monkeypatch):
    monkeypatch.setattr(ssl.SSLContext, "sslsocket_class", ssl.SSLSocket)  # restored afterwards
    tls_sockets.dask_setup()
    security = Security.temporary()
    healthy, healthy_peer = create_tls_pair(security)
    broken, broken_peer = create_tls_pair(security)
    with healthy, healthy_peer, broken:
        broken_peer.close()
        with pytest.raises(OSError):
            broken.send(b"message")
        with pytest.raises(ssl.SSLWantReadError):
            healthy.recv(1)
