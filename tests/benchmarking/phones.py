"""A stand-in Android device on loopback. It speaks adb's wire protocol and runs what is pushed.

Its shell is this computer's, with /sys and /proc/cpuinfo of its own. Arm programs run under QEMU.
"""

import os
import shlex
import signal
import socket
import struct
import subprocess
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path
from queue import SimpleQueue
from threading import Lock, Semaphore, Thread

from tests.benchmarking.boards import script

_HEADER = struct.Struct("<4s5I")
_EMULATORS = {183: "qemu-aarch64 -cpu cortex-a53", 40: "qemu-arm -cpu cortex-a7"}  # by ELF machine
_FEATURES = {
    "arm64-v8a": "Features\t: fp asimd",
    "armeabi-v7a": "Features\t: neon vfpv4 idiva",
    "x86_64": "flags\t\t: sse4_2",
}


def benchmark_model(folder):
    """A program to give as --tool."""
    source = Path(__file__).with_name("benchmark_model.py")
    return script(folder / "tool", f'exec {shlex.join([sys.executable, str(source)])} "$@"')


class Phone:
    def __init__(self, root, abi="arm64-v8a", authorised=True):
        self.root, self.scratch, self.programs = root, root / "tmp", root / "bin"
        self.authorised, self.full, self.emulated = authorised, False, []
        for folder in self.scratch, self.programs:
            folder.mkdir(parents=True)
        self.write("proc/cpuinfo", f"processor\t: 0\n{_FEATURES[abi]}")
        script(
            self.programs / "getprop",
            f"case $1 in ro.product.cpu.abi) echo {abi};; ro.product.model) echo Stand-in;; "
            "ro.soc.model) echo QEMU;; ro.build.version.release) echo 14;; esac",
        )
        script(self.programs / "dumpsys", "echo '  temperature: 312'")
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.serial = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._link, self._sending, self._shells = None, Lock(), []
        Thread(target=self._serve, daemon=True).start()

    def write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(f"{text}\n")

    def unplug(self):
        for each in self._listener, self._link:
            with suppress(OSError, AttributeError):
                each.shutdown(socket.SHUT_RDWR)

    def switch_off(self):
        self.unplug()
        self._listener.close()
        for shell in self._shells:
            if shell.poll() is None:
                os.killpg(shell.pid, signal.SIGKILL)
                shell.wait()

    def send(self, command, first, second, payload=b""):
        magic = int.from_bytes(command, "little") ^ 0xFFFFFFFF
        header = _HEADER.pack(command, first, second, len(payload), sum(payload), magic)
        with self._sending, suppress(OSError):
            self._link.sendall(header + payload)

    def _serve(self):
        streams, numbers = {}, count(1)
        with suppress(OSError, struct.error):
            self._link, _ = self._listener.accept()
            self._link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with self._link, self._link.makefile("rb") as wire:
                while True:
                    command, theirs, ours, size, _, _ = _HEADER.unpack(wire.read(_HEADER.size))
                    payload = wire.read(size)
                    if command == b"CNXN" and self.authorised:
                        self.send(b"CNXN", 0x01000001, 1 << 18, b"device::features=shell_v2")
                    elif command == b"CNXN" or (command, theirs) == (b"AUTH", 2):
                        self.send(b"AUTH", 1, 0, bytes(20))  # no signature is good enough
                    elif command == b"OPEN":
                        stream = _Stream(self, next(numbers), theirs)
                        streams[stream.ours] = stream
                        service = self._sync if payload.startswith(b"sync:") else self._shell
                        Thread(target=stream.serve, args=[service, payload], daemon=True).start()
                    elif ours in streams:
                        streams[ours].receive(command, payload)
        for stream in streams.values():
            stream.receive(b"CLSE", b"")

    def _shell(self, stream, request):
        kind, _, command = request.rstrip(b"\0").decode().partition(":")
        assert {"shell", "v2", "raw"} <= set(kind.split(","))
        shell = subprocess.Popen(
            ["sh", "-c", f"exec {command}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
            env={"PATH": f"{self.programs}:/usr/bin:/bin", "TMPDIR": str(self.scratch)},
            start_new_session=True,
        )
        self._shells.append(shell)
        root = os.fsencode(self.root)

        def feed():
            with suppress(EOFError, OSError), shell.stdin:
                while (packet := struct.unpack("<BI", stream.read(5)))[0] != 4:  # closes stdin
                    data = stream.read(packet[1])
                    for path in b"/sys/", b"/proc/cpuinfo":
                        data = data.replace(b" " + path, b" " + root + path)
                    shell.stdin.write(data)

        Thread(target=feed, daemon=True).start()
        with shell.stdout:
            while data := shell.stdout.read(1 << 16):
                for path in b"/sys/", b"/proc/cpuinfo":
                    data = data.replace(root + path, path)
                stream.write(struct.pack("<BI", 1, len(data)) + data)
        stream.write(struct.pack("<BIB", 3, 1, shell.wait() & 255))

    def _sync(self, stream, _):
        while (request := struct.unpack("<4sI", stream.read(8)))[0] != b"QUIT":
            name = stream.read(request[1]).decode()
            if request[0] == b"STAT":
                stream.write(b"STAT" + bytes(12))  # there is no such file yet
                continue
            content = b""
            while (chunk := struct.unpack("<4sI", stream.read(8)))[0] == b"DATA":
                content += stream.read(chunk[1])
            if self.full:
                message = b"write failed: No space left on device"
                stream.write(struct.pack("<4sI", b"FAIL", len(message)) + message)
            else:
                self._store(Path(name.rpartition(",")[0]), content)
                stream.write(b"OKAY" + bytes(4))

    def _store(self, path, content):
        assert path.is_relative_to(self.scratch)
        if content.startswith(b"\x7fELF") and (emulator := _EMULATORS.get(content[18])):
            self.emulated.append(emulator.split()[0])
            real = path.with_suffix(".elf")
            real.write_bytes(content)
            real.chmod(0o755)
            content = f'#!/bin/sh\nexec {emulator} {real} "$@"\n'.encode()
        path.write_bytes(content)


class _Stream:
    def __init__(self, phone, ours, theirs):
        self._phone, self.ours, self._theirs = phone, ours, theirs
        self._chunks, self._unread = SimpleQueue(), b""
        self._may_write, self._closed = Semaphore(), False
        phone.send(b"OKAY", ours, theirs)

    def serve(self, service, request):
        with suppress(EOFError):
            service(self, request)
        self._phone.send(b"CLSE", self.ours, self._theirs)

    def receive(self, command, payload):
        if command == b"WRTE":
            self._phone.send(b"OKAY", self.ours, self._theirs)
            self._chunks.put(payload)
            return
        if command == b"CLSE":
            self._closed = True
            self._chunks.put(None)
        self._may_write.release()

    def read(self, size):
        while len(self._unread) < size:
            if (chunk := self._chunks.get()) is None:
                raise EOFError
            self._unread += chunk
        data, self._unread = self._unread[:size], self._unread[size:]
        return data

    def write(self, data):
        if not self._closed:
            self._may_write.acquire()
            self._phone.send(b"WRTE", self.ours, self._theirs, data)
