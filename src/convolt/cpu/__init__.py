"""The CPU path: the source model on ONNX Runtime."""

import os

# ONNX Runtime would otherwise report to its makers over the network. It reads this when it is first imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
