"""A proxy on loopback that puts a server some time away: distance.py PORT SERVER_PORT SECONDS.

It holds the server's replies for that long, and passes requests on at once. Its own work and the
kernel's timer slack come on top, so a row that uses it reports the round trip that it measured.
"""

import contextlib
import select
import socket
import sys
import time
from collections import deque


def relay(port: int, server_port: int, delay: float) -> None:
    listener = socket.create_server(("127.0.0.1", port))
    partners: dict[socket.socket, socket.socket] = {}
    clients: set[socket.socket] = set()
    held: deque[tuple[float, socket.socket, bytes]] = deque()

    def accept() -> None:
        client, server = listener.accept()[0], socket.create_connection(("127.0.0.1", server_port))
        for end in client, server:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        partners.update({client: server, server: client})
        clients.add(client)

    def deliver(end: socket.socket, data: bytes) -> None:
        with contextlib.suppress(OSError):
            if data:
                end.sendall(data)
            else:
                end.shutdown(socket.SHUT_WR)

    def receive(end: socket.socket) -> None:
        data = b""
        with contextlib.suppress(OSError):
            data = end.recv(1 << 17)
        partner = partners[end] if data else partners.pop(end)
        if end in clients:
            deliver(partner, data)
        else:
            held.append((time.monotonic() + delay, partner, data))

    while True:
        # Unlike poll and epoll, select can wait for a fraction of a millisecond.
        patience = max(0, held[0][0] - time.monotonic()) if held else None
        for end in select.select([listener, *partners], [], [], patience)[0]:
            if end is listener:
                accept()
            else:
                receive(end)
        while held and held[0][0] <= time.monotonic():
            deliver(*held.popleft()[1:])


if __name__ == "__main__":
    relay(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]))
