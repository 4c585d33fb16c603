"""Tells the user where the page is."""

import socket
import sys

import segno

LOOPBACK = "127.0.0.1"


def link_to(host: str, port: int, token: str) -> str:
    if host in ("0.0.0.0", "::"):
        host = _own_address()
    return f"http://{f'[{host}]' if ':' in host else host}:{port}/{token}/"


def announce(link: str, *, for_phone: bool) -> None:
    """Printed even without progress bars: nothing happens until someone opens the link."""
    if for_phone:
        try:
            segno.make_qr(link).terminal(sys.stderr, compact=True)
        except UnicodeEncodeError:
            segno.make_qr(link).terminal(sys.stderr)
        lines = ["Scan this code, or open the link, on a phone on the same network:", link]
    else:
        hint = "For a phone, add --host 0.0.0.0, or --host with this computer's network address."
        lines = ["Open this link in a browser on this computer:", link, hint]
    print(*lines, sep="\n", file=sys.stderr, flush=True)


def _own_address() -> str:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        try:
            # Sends nothing: it only makes the system choose the interface of the default route.
            probe.connect(("192.0.2.1", 9))
        except OSError:
            return LOOPBACK
        return probe.getsockname()[0]
