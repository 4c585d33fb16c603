"""An exported file as a callable. The TFLite and ONNX runners also run on boards, on Python 3.9."""

import os

# Or ONNX Runtime keeps a device ID and usage events in the user's home folder, to send on.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
