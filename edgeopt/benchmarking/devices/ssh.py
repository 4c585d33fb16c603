"""A Linux board, reached by the system's `ssh` with the user's own configuration."""

import re
import shutil
from functools import cached_property

from edgeopt.benchmarking.devices.base import Sensors
from edgeopt.benchmarking.devices.engine import Engine
from edgeopt.benchmarking.devices.program_engine import ProgramEngine
from edgeopt.benchmarking.devices.remote import RemoteDevice
from edgeopt.benchmarking.devices.remote_shell import RemoteShell
from edgeopt.benchmarking.devices.worker_engine import WorkerEngine
from edgeopt.errors import EdgeoptError, UsageError
from edgeopt.runtimes.variables import words_in

# Neither part may start like an option, or hold what a ProxyCommand's shell would act on.
_ADDRESS = re.compile(
    r"ssh://(?:(?P<user>\w[\w.@-]*)@)?(?:(?P<host>\w[\w.-]*)|\[(?P<ipv6>[\w:.%]+)\])"
    r"(?::(?P<port>[0-9]{1,5}))?/?"
)
# ssh refuses to run a command on a host whose configuration names one.
_OWN_COMMAND = ("-o", "RemoteCommand=none")


def ssh_command(address: str, *options: str) -> list[str]:
    """$EDGEOPT_SSH replaces `ssh`, and may carry options."""
    found = _ADDRESS.fullmatch(address)
    if not found or not 0 < int(found["port"] or 22) < 65536:
        raise UsageError(f"{address!r} is not an address; write ssh://[USER@]HOST[:PORT].")
    program = words_in("EDGEOPT_SSH") or ["ssh"]
    if not shutil.which(program[0]):
        raise EdgeoptError(f"{program[0]} was not found; install the OpenSSH client.")
    user = ["-l", found["user"]] if found["user"] else []
    port = ["-p", found["port"]] if found["port"] else []
    return [*program, "-T", *options, *user, *port, "--", found["host"] or found["ipv6"], "sh"]


class SshDevice(RemoteDevice):
    options = ("cores", "pace", "sustain", "remote_python")

    def connect(self) -> None:
        address = self.settings.device
        advice = "check that it is on, and that plain `ssh` reaches it"
        self.shell = shell = RemoteShell(
            address, ssh_command(address, *_OWN_COMMAND), self.settings.timeout, advice
        )
        shell.enter_scratch("/tmp")
        architecture, system = shell.check("uname -m && uname -sr", "name its system")
        # Raspberry Pi OS runs a 32-bit system on a 64-bit kernel, and apps there are 32-bit.
        if architecture == "aarch64" and shell.run("getconf LONG_BIT") == ["32"]:
            architecture = "armv8l"
        board = shell.run(r"tr -d '\000' </proc/device-tree/model")
        facts = {"system": system} | ({"cpu": board[0]} if board and not shell.status else {})
        self.survey(architecture if system.startswith("Linux") else system, facts)

    def close(self) -> None:
        if hasattr(self, "shell"):
            self.shell.close(
                ssh_command(self.settings.device, *_OWN_COMMAND, "-o", "BatchMode=yes")
            )

    @cached_property
    def _worker(self) -> WorkerEngine:
        return WorkerEngine(self, self.settings.remote_python or "python3")

    @cached_property
    def _programs(self) -> ProgramEngine:
        return ProgramEngine(self)

    @cached_property
    def _formats(self) -> dict[str, str | None]:
        return self._worker.formats() | {"c": self.why_no_c()}

    def formats(self) -> dict[str, str | None]:
        return self._formats

    def engine_for(self, format: str) -> Engine:
        return self._programs if format == "c" else self._worker

    def versions(self) -> dict[str, str]:
        return self._worker.versions

    def sensors(self) -> Sensors:
        sensors = super().sensors()
        # A Raspberry Pi's firmware: bit 0 is under-voltage, and bit 3 the temperature limit.
        found = re.search(r"throttled=(0x\w+)", "".join(self.shell.run("vcgencmd get_throttled")))
        bits = int(found[1], 16) if found else 0
        return sensors._replace(
            under_voltage=sensors.under_voltage or bool(bits & 1), hot=sensors.hot or bool(bits & 8)
        )
