"""The names of the measured networks, and where their results are kept. Reading this needs no PyTorch."""

from pathlib import Path

RESULTS_FOLDER = Path(__file__).parent / "results"
SUITES = {
    "workloads": (
        *("reversi-b1600", "reversi-b8", "connect4-b1024", "go9-se-b256", "go19-b64", "resnet50-b1", "resnet50-b128"),
        *("mobilenetv2-b32", "idn-256", "fcn-alexnet-720p", "yolov3-608", "yolo11n-640", "unet-2048"),
    ),
    "deployed": (
        *("efficientnet-b0-b32", "convnext-t-b32", "densenet121-b16", "seresnext50-b32", "shufflenet-b64"),
        *("latent-decoder-512", "translator-512", "vit-b16-b32", "vit-s14-518-b1", "swin-t-b16", "mobilevit-s-b16"),
        *("rtdetr-640", "r3d18-b4", "crnn-b32"),
    ),
}
TIERED = "reversi-b1600", "reversi-b8", "resnet50-b1", "resnet50-b128", "mobilenetv2-b32", "yolov3-608", "unet-2048"
# Builds for other GPUs, which run as PTX.
OTHER_BUILDS = {"sm_86": {"target": "sm_86"}, "sm_75": {"target": "sm_75"}, "fma": {"target": "sm_75", "tier": "fma"}}
# Each with its float16 twin.
INT8_BUILDS = {"int8": "convolt", "sm_86-int8": "sm_86", "fma-int8": "fma"}
