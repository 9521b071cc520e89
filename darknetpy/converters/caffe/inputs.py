"""Builds the [net] section: the input's shape, the preprocessing, and the data layer's training settings."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import isfinite
from os.path import isfile
from pathlib import Path

from darknetpy.converters.caffe.draft import Dims, nchw_shape
from darknetpy.converters.caffe.wiring import Wiring
from darknetpy.converters.report import Change
from darknetpy.errors import DarknetError
from darknetpy.formats.caffe.net import CaffeLayer
from darknetpy.formats.caffe.schema import BlobProto, Message, blob_to_array, decimal, read_binary_message

MAX_GUESSED_SIDE = 512
MAX_BATCHES = 10_000  # only a solver file says how long to train
DATA_SETTINGS = {"Data": "data", "ImageData": "image_data", "HDF5Data": "hdf5_data", "MemoryData": "memory_data"}


@dataclass(frozen=True)
class Preprocessing:
    """The Caffe net takes (pixel - mean) * scale, for pixels from 0 to 255. darknetpy's are RGB from 0 to 1."""

    scale: float = 1 / 255
    mean: tuple[float, ...] = (0.0,)  # in the Caffe net's channel order
    bgr: bool = False


def transform_of(layer: CaffeLayer) -> Message:
    """Return a layer's transform_param, merged with the settings that old files keep in the data parameters."""
    transform = type(layer.message.transform_param)()
    for field, value in (*layer.message.data_param.ListFields(), *layer.message.image_data_param.ListFields()):
        if field.name in ("scale", "mean_file", "crop_size", "mirror"):
            setattr(transform, field.name, value)
    transform.MergeFrom(layer.message.transform_param)
    return transform


def batch_of(layer: CaffeLayer) -> int:
    return max(getattr(layer.message, f"{DATA_SETTINGS[layer.type]}_param").batch_size, 1)


def training_batch(wiring: Wiring, dims: Dims) -> int:
    return batch_of(wiring.training_source) if wiring.training_source.type in DATA_SETTINGS else dims[0]


def stated_dims(wiring: Wiring) -> Dims | None:
    """Return the input's shape, batch first, if the prototxt gives all of it."""
    layer, message = wiring.source, wiring.source.message
    if layer.type in DATA_SETTINGS:
        memory = message.memory_data_param
        dims = batch_of(layer), memory.channels, memory.height, memory.width
        return dims if min(dims) else None
    dummy = message.dummy_data_param
    legacy = list(zip(dummy.num, dummy.channels, dummy.height, dummy.width, strict=False))
    shapes = [tuple(shape.dim) for shape in (*message.input_param.shape, *dummy.shape)] or legacy or [()]
    shape = shapes[min(list(message.top).index(wiring.input.name), len(shapes) - 1)]
    if len(shape) < 2 or min(shape) < 1:
        raise layer.error(f"its shape is {list(shape[:8])}; give the batch, channels, height and width, all above 0")
    return shape


def likely_dims(wiring: Wiring) -> Iterator[Dims]:
    """Return candidate input shapes for a database, whose image size no prototxt gives. Round sizes come first."""
    layer, transform = wiring.source, transform_of(wiring.source)
    images, mean = layer.message.image_data_param, _mean_file(layer)
    if transform.crop_size:
        sizes = [(transform.crop_size,) * 2]
    elif images.new_height and images.new_width:
        sizes = [(images.new_height, images.new_width)]
    elif mean:
        sizes = [_mean_image(mean)[1]]
    else:
        sizes = [(side, side) for side in sorted(range(1, MAX_GUESSED_SIDE + 1), key=lambda side: -(side & -side))]
    channels = (1, 3) if transform.force_gray or not images.is_color else (3, 1, 2, 4)
    return ((batch_of(layer), count, *size) for size in sizes for count in channels)


def preprocessing_of(
    wiring: Wiring, dims: Dims, scale: float | None, mean: tuple[float, ...], bgr: bool
) -> tuple[Preprocessing, list[Change]]:
    """Combine the flags with the prototxt's transform_param. The flags take precedence."""
    layer, transform, changes = wiring.source, transform_of(wiring.source), []
    if not all(map(isfinite, (scale or 0, *mean, transform.scale, *transform.mean_value))) or scale == 0:
        raise DarknetError("the scale and the mean must be finite numbers, and the scale may not be 0; correct them")
    is_stated = bool(transform.ListFields())
    mean = mean or tuple(map(decimal, transform.mean_value))
    if transform.mean_file and not mean:
        name = repr(transform.mean_file[:200])
        if path := _mean_file(layer):
            mean, text = _mean_image(path)[0], f"the mean image {name} became one mean for each channel"
        else:
            is_stated = transform.HasField("scale")
            text = f"the mean image {name} was not found, so predictions will be poor; convert again with --mean"
        changes.append(Change(text, "inference", layer.line))
    if len(mean) not in (0, 1, dims[1]):
        raise layer.error(f"there are {len(mean)} means for {dims[1]} channels; give one, or one for each")
    if bgr and dims[1] != 3:
        raise layer.error(f"--bgr needs 3 channels, and the input has {dims[1]}; leave it out")
    bgr = bgr or (is_stated and layer.type == "ImageData" and dims[1] == 3)  # Caffe decodes with OpenCV
    if scale is None:
        scale = decimal(transform.scale) if is_stated or mean else Preprocessing.scale
    return Preprocessing(scale, mean or Preprocessing.mean, bgr), changes


def net_keys(wiring: Wiring, dims: Dims, preprocessing: Preprocessing) -> dict[str, object]:
    shape, trained = nchw_shape((1, *dims[1:])), wiring.training_source
    keys: dict[str, object] = {"batch": training_batch(wiring, dims)}
    keys |= {"inputs": shape.c} if len(dims) == 2 else {"width": shape.w, "height": shape.h, "channels": shape.c}
    if abs(255 * preprocessing.scale - 1) > 1e-6:
        keys["input_scale"] = 255 * preprocessing.scale
    if any(preprocessing.mean):
        means = preprocessing.mean[::-1] if preprocessing.bgr else preprocessing.mean
        keys["input_shift"] = [-mean * preprocessing.scale for mean in means]
    transform, images = transform_of(trained), trained.message.image_data_param
    side = max(shape.h, shape.w, min(images.new_height, images.new_width) if transform.crop_size else 0)
    return keys | {"flip": int(transform.mirror), "min_crop": side, "max_crop": side, "max_batches": MAX_BATCHES}


def _mean_file(layer: CaffeLayer) -> Path | None:
    """Find the mean file. Caffe resolves it from its working directory, which is usually above the prototxt."""
    stated, folders = Path(transform_of(layer).mean_file), layer.path.resolve().parents
    places = [stated, *(folder / stated for folder in folders), folders[0] / stated.name]
    return next((path for path in places if isfile(path)), None)  # noqa: PTH113 - it never raises


def _mean_image(path: Path) -> tuple[tuple[float, ...], tuple[int, int]]:
    """Return a mean file's mean for each channel, and its height and width."""
    image = blob_to_array(read_binary_message(path, BlobProto, "mean"), path, "the mean image")
    if image.ndim < 3:
        raise DarknetError("this is not a mean image; give the means with --mean", path)
    planes = image.reshape(-1, *image.shape[-2:])
    return tuple(planes.mean((1, 2), dtype=float).tolist()), planes.shape[1:]
