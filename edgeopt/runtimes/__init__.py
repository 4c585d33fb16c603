"""An exported file as a callable. Runs on boards too, with Python 3.9 and NumPy."""

import os

# Or ONNX Runtime keeps a device ID and usage events in the user's home folder, to send on.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
