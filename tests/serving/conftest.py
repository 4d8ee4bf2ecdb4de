import os

# ONNX Runtime would otherwise call its makers, from these tests and from the servers that they start.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
