"""The pretrained weights that darknetpy knows by name. They are downloaded from their makers."""

import os
from dataclasses import dataclass
from pathlib import Path

from darknetpy.formats.run_files import BEST_WEIGHTS, CFG_FILE, CONVERTED_WEIGHTS, LAST_WEIGHTS

PRETRAINED, NONE = "pretrained", "none"  # keywords that can be given in place of a weights file

# Darknet's spellings, in the order of the detectors' outputs.
COCO_NAMES = tuple(
    name.replace("_", " ")
    for name in """
    person bicycle car motorbike aeroplane bus train truck boat traffic_light fire_hydrant stop_sign parking_meter bench
    bird cat dog horse sheep cow elephant bear zebra giraffe backpack umbrella handbag tie suitcase frisbee skis
    snowboard sports_ball kite baseball_bat baseball_glove skateboard surfboard tennis_racket bottle wine_glass cup fork
    knife spoon bowl banana apple sandwich orange broccoli carrot hot_dog pizza donut cake chair sofa pottedplant bed
    diningtable toilet tvmonitor laptop mouse remote keyboard cell_phone microwave oven toaster sink refrigerator book
    clock vase scissors teddy_bear hair_drier toothbrush
    """.split()  # noqa: SIM905 (a list would take 80 lines)
)


@dataclass(frozen=True)
class Published:
    """A file of pretrained weights, which is either at `url` or in the Hugging Face repository `repository`."""

    file: str  # its name in our cache
    description: str
    licence: str
    size: int  # bytes
    checksums: tuple[str, ...]  # the SHA-256 of each version that its makers have published
    url: str = ""
    repository: str = ""


# Each of these is named after the bundled cfg that it fits.
DETECTORS = {
    "yolov4-tiny": Published(
        "yolov4-tiny.weights",
        "Detector of COCO's 80 classes",
        "Public domain",
        24_251_276,
        (
            "cf9fbfd0f6d4869b35762f56100f50ed05268084078805f0e7989efe5bb8ca87",
            "037676f0d929c24e1bd9a0037fe30dc416fc26e0ca2a4491a44d024873316061",
        ),
        url="https://github.com/AlexeyAB/darknet/releases/download/yolov4/yolov4-tiny.weights",
    ),
    "yolov3-tiny": Published(
        "yolov3-tiny.weights",
        "Detector of COCO's 80 classes",
        "Public domain",
        35_434_956,
        ("dccea06f59b781ec1234ddf8d1e94b9519a97f4245748a7d4db75d5b7080a42c",),
        url="https://data.pjreddie.com/files/yolov3-tiny.weights",
    ),
}
ONNX_DETECTORS = {
    name: Published(
        f"{name}.onnx",
        "Detector of COCO's 80 classes",
        "Apache-2.0",
        size,
        (checksum,),
        url=f"https://github.com/Megvii-BaseDetection/YOLOX/releases/download/0.1.1rc0/{name}.onnx",
    )
    for name, size, checksum in (
        ("yolox_nano", 3_659_407, "c789161ed43c8269fcd4e67c67eeeb4e80c622da2eb296a20bc6007bd18a0b7d"),
        ("yolox_tiny", 20_219_662, "427cc366d34e27ff7a03e2899b5e3671425c262ea2291f88bb942bc1cc70b0f7"),
        ("yolox_s", 35_858_002, "c5c2d13e59ae883e6af3b45daea64af4833a4951c92d116ec270d9ddbe998063"),
    )
}
# These are the values of [net] `pretrained`.
BACKBONES = {
    "resnet18": Published(
        "resnet18.safetensors",
        "ImageNet backbone, for training",
        "Apache-2.0",
        46_807_446,
        ("80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",),
        repository="timm/resnet18.a1_in1k",
    ),
}


def keyword_of(weights: str | os.PathLike[str] | None) -> str | None:
    """Return PRETRAINED or NONE if `weights` is that word, unless a file or a run folder has the same name."""
    if weights is None or (word := os.fspath(weights)) not in (PRETRAINED, NONE):
        return None
    files = (Path(word, name) for name in ("", BEST_WEIGHTS, LAST_WEIGHTS, CONVERTED_WEIGHTS))
    return None if any(file.is_file() for file in files) else word


def keyword_for(cfg: str | os.PathLike[str], weights: str | os.PathLike[str] | None) -> str | None:
    """Return the keyword that a model stands for. A detector's name alone always means its published weights."""
    return PRETRAINED if weights is None and is_detector_name(os.fspath(cfg)) else keyword_of(weights)


def is_onnx(model: str | os.PathLike[str]) -> bool:
    """Return whether this is an ONNX file, or the name of a published one that no file or run of the user's has."""
    if (name := os.fspath(model)) in ONNX_DETECTORS:
        return not (Path(name).is_file() or Path(name, CFG_FILE).is_file())
    return name.lower().endswith(".onnx") and not os.path.isdir(name)  # noqa: PTH112


def is_detector_name(cfg: str) -> bool:
    """Return whether `cfg` names a pretrained detector, and not a file or a run folder of the user's."""
    return cfg.removesuffix(".cfg") in DETECTORS and not (Path(cfg).is_file() or Path(cfg, CFG_FILE).is_file())
