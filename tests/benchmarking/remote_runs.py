"""What the tests of the ssh and adb routes share."""

import edgeopt
from edgeopt.benchmarking.devices.remote import RemoteDevice
from tests.benchmarking.models import dense

QUICK = {"max_seconds": 0.01}
AWKWARD = "-a b;$(touch x)'\"`"


def c_export(folder, **options):
    source = dense(folder / "source.onnx", [24, 32, 4])
    return edgeopt.export(source, folder, formats="c", **options).files[0].path


def before_process(monkeypatch, number, fault):
    """Makes `fault(device)` happen once so many processes have finished."""
    run_process = RemoteDevice.run_process

    def faulty(device, plan):
        if plan.seed == number:
            fault(device)
        return run_process(device, plan)

    monkeypatch.setattr(RemoteDevice, "run_process", faulty)
