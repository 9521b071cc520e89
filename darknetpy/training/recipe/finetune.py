"""The fast recipe of a cfg with a pretrained backbone. The cfg has the optimizer; this chooses sizes and the length.

A step's time grows with its pixels, so a detector sees images no larger than their objects need.
"""

from collections.abc import Sequence
from math import ceil
from pathlib import Path

import numpy as np

from darknetpy.data.datasets.class_names import Names, ids_by_name
from darknetpy.data.datasets.dataset import Dataset
from darknetpy.data.datasets.sample import Sample
from darknetpy.formats.names import read_names
from darknetpy.formats.run_files import NAMES_FILE
from darknetpy.layers.net import MAX_OVERVIEW
from darknetpy.training.recipe.adapt import Machine
from darknetpy.training.recipe.box_stats import MAX_IMAGES, spread
from darknetpy.training.recipe.editor import CfgEditor
from darknetpy.training.request import TrainRequest

Sizes = dict[str, int]

STRIDE = 32
MIN_SIDE = 64  # Smaller images are enlarged to this, since too little of them would reach the last stage.
MEDIAN_BOX, SMALL_CLASS_BOX = 40, 22  # the wanted side of the median box, and of the smallest class's median box
DETECTOR_SIDES = (224, 640)  # limits of the input's longer side
# A whole detector has learned from large images. It does better on them even if they were enlarged, up to a point.
MIN_PRETRAINED_SIDE, MAX_ENLARGEMENT = 384, 1.5
CROP_SIDES = (160, 352)
CROP_MARGIN = 1.2  # A crop is this much larger than nine in ten boxes.
ZOOM_POWER, ZOOMS = 0.35, (1.2, 2.0)  # The zoom is this power of the ratio of a class's large boxes to its small ones.
MIN_OVERVIEW = 3  # A smaller factor would cost a quarter of the first pass's time.
# The backbone learned from large images, so a classifier enlarges thumbnails. Of photos, it trains on crops.
THUMBNAIL_SIDE, PHOTO_SIDE, MIN_PHOTO_CROP = 128, 256, 160
PHOTO_CROPS = {"train_crop": 5 / 8, "min_crop": 6 / 8, "max_crop": 9 / 8}  # as shares of the input's side
# Without a limit, a run takes this many epochs, within these numbers of steps.
DETECTOR_LENGTH, CLASSIFIER_LENGTH = (50, 1500, 20_000), (10, 300, 10_000)
# A pass is as many pixels as all the training images have. After some, a detector begins to learn them by heart.
# So its weights are averaged from then on, and a run with time for many gets a larger input and a wider zoom.
AVERAGED_PASSES, LONG_PASSES = 10, 20
MIN_MOSAIC_STEPS = 1200  # A shorter run has enough to learn without mosaics.
# The weights drift from the pretrained ones by the rate times the root of the steps, so a long run gets a lower rate.
FULL_RATE_STEPS, LONG_RATE_SHARE = 3000, 0.5
LONG_ENLARGEMENT, LONG_ZOOM_POWER = 1.2, 0.45
# Of forward passes, in a second of training. They are round figures, so that a recipe needs no timing.
FLOPS_PER_CORE, FLOPS_PER_BFLOAT16_CORE = 1.3e11, 3.5e11
MIN_RATE_SHARE = 0.25  # of the cfg's learning rate, for a net that knows all the classes


def apply_fine_tuning(
    editor: CfgEditor, dataset: Dataset, machine: Machine, request: TrainRequest, has_backbone: bool
) -> None:
    model, samples, images = editor.model, spread(dataset.split("train"), MAX_IMAGES), len(dataset.split("train"))
    batch = model.options.mini_batch * machine.ranks
    epochs, fewest, most = DETECTOR_LENGTH if model.is_detector else CLASSIFIER_LENGTH
    steps = min(max(epochs * images // batch, fewest), most)
    sizes = np.array([sample.size or model.input_shape[:0:-1] for sample in samples], float)
    given = model.input_shape[:0:-1] if editor.pinned_net & {"width", "height"} else None
    least = 0 if has_backbone else min(MIN_PRETRAINED_SIDE, MAX_ENLARGEMENT * np.median(sizes.max(axis=1)))
    net = _detector_keys(samples, sizes, given, least) if model.is_detector else _classifier_keys(sizes, given)
    is_long = False
    if model.is_detector and has_backbone and net:
        planned = _planned_pixels(editor, machine, request, images, steps * batch, net["train_crop"])
        planned_steps = planned / (batch * net["train_crop"] ** 2)
        if planned_steps < MIN_MOSAIC_STEPS:
            editor.set_recipe({"mosaic": 0})
        if planned_steps > FULL_RATE_STEPS:
            share = max((FULL_RATE_STEPS / planned_steps) ** 0.5, LONG_RATE_SHARE)
            editor.set_recipe({"learning_rate": f"{share * model.options.learning_rate:.2g}"})
        if is_long := planned >= LONG_PASSES * images * net["width"] * net["height"]:
            net = _detector_keys(samples, sizes, given, least, LONG_ENLARGEMENT)
    if "min_crop" in net and "train_crop" in editor.pinned_net:  # The scaled image must fill the user's crop.
        window = model.options.train_crop or max(net["width"], net["height"])
        net |= {"min_crop": max(net["min_crop"], window), "max_crop": max(net["max_crop"], window * 5 // 4)}
    net = net if model.is_fully_convolutional else {}
    if model.is_detector and model.options.overview and "train_crop" in net:
        crop = model.options.train_crop if "train_crop" in editor.pinned_net else net["train_crop"]
        net |= _overview_keys(max(net["width"], net["height"]), crop)
    if model.is_detector and has_backbone and "train_crop" in net:
        crops_in_an_image = max(net["width"] * net["height"] / net["train_crop"] ** 2, 1)
        net["average_from"] = ceil(AVERAGED_PASSES * images * crops_in_an_image / batch)
        zoom = _zoom(samples, LONG_ZOOM_POWER if is_long else ZOOM_POWER)
        for index in model.detector_heads:
            editor.set_recipe({"resize": zoom}, index + 1)
    if machine.ranks > 1:
        net |= {"batch": batch, "subdivisions": machine.ranks}
    editor.set_recipe(net | {"max_batches": steps})


def _planned_pixels(
    editor: CfgEditor, machine: Machine, request: TrainRequest, images: int, unlimited: int, crop: int
) -> float:
    """Return how many pixels the run will train on. With no limit, it takes `unlimited` crops."""
    model = editor.model
    steps = request.max_batches or (model.options.max_batches if "max_batches" in editor.pinned_net else 0)
    limited = (request.epochs or 0) * images or steps * model.options.mini_batch * machine.ranks
    if request.minutes and not limited:
        flops_per_pixel = sum(model.flops) / (model.input_shape.h * model.input_shape.w)
        per_core = FLOPS_PER_BFLOAT16_CORE if machine.has_bfloat16 else FLOPS_PER_CORE
        return 60 * request.minutes * machine.cores * machine.ranks * per_core / flops_per_pixel
    return (limited or unlimited) * crop**2


def slow_for_known_classes(editor: CfgEditor, names: Names, weights: Path | None) -> None:
    """A net has little to learn about the classes that it knows, and much to forget."""
    if weights and (file := weights.with_name(NAMES_FILE)).is_file():
        new_share = ids_by_name(names, read_names(file)).count(None) / len(names)
        rate = editor.model.options.learning_rate * max(new_share, MIN_RATE_SHARE)
        editor.set_recipe({"learning_rate": f"{rate:.3g}"})


def _detector_keys(
    samples: Sequence[Sample], sizes: np.ndarray, given: tuple[int, ...] | None, least: float, enlargement: float = 1
) -> Sizes:
    shapes = sizes / sizes.max(axis=1, keepdims=True)  # each image's sides, as fractions of its longer one
    classes = np.concatenate([sample.boxes[:, 0] for sample in samples])
    boxes = np.concatenate([sample.boxes[:, 3:] * shape for sample, shape in zip(samples, shapes, strict=True)])
    if not len(boxes):
        return {}
    sides = np.sqrt(boxes.prod(axis=1))
    smallest = min(np.median(sides[classes == class_id]) for class_id in np.unique(classes))
    wanted = _multiple(
        np.clip(enlargement * max(MEDIAN_BOX / np.median(sides), SMALL_CLASS_BOX / smallest), *DETECTOR_SIDES)
    )
    image_side, large_share = np.median(sizes.max(axis=1)), CROP_MARGIN * np.percentile(boxes.max(axis=1), 90)
    # Enlarged images give tiny objects more cells, but the large ones must still fit into a crop.
    most = np.clip(CROP_SIDES[1] / large_share, image_side, MAX_ENLARGEMENT * image_side)
    longer = max(given) if given else max(_at_most(wanted, most), _multiple(least))
    # The input's shape leaves room for nearly all images, so it is square if portraits and landscapes are both common.
    width, height = given or (_multiple(longer * share) for share in np.percentile(shapes, 90, axis=0))
    crop = _multiple(np.clip(longer * large_share, *CROP_SIDES))
    return {"width": width, "height": height, "train_crop": min(crop, _multiple(longer))}


def _zoom(samples: Sequence[Sample], power: float) -> float:
    """Zoom more where each class comes in many sizes. Where it has one, as under a microscope, the size is a clue."""
    rows = np.concatenate([sample.boxes for sample in samples])
    sides = np.sqrt(rows[:, 3] * rows[:, 4])
    ranges = [np.divide(*np.percentile(sides[rows[:, 0] == each], (90, 10))) for each in np.unique(rows[:, 0])]
    return round(float(np.clip(np.median(ranges) ** power, *ZOOMS)), 1)


def _overview_keys(side: int, crop: int) -> Sizes:
    """In the overview, an object that fills the input must fit well into a crop."""
    factor = min(max(ceil(CROP_MARGIN * side / crop), MIN_OVERVIEW), MAX_OVERVIEW) if 0 < crop < side else 0
    return {"overview": factor, "overview_from": 2 * crop // 3}


def _classifier_keys(sizes: np.ndarray, given: tuple[int, ...] | None) -> Sizes:
    own = _multiple(np.clip(np.median(sizes.min(axis=1)), THUMBNAIL_SIDE, PHOTO_SIDE))
    width, height = given or (own, own)
    side, keys = max(width, height), {"width": width, "height": height}
    if min(own, side) > THUMBNAIL_SIDE:
        return keys | {key: max(_multiple(share * side), MIN_PHOTO_CROP) for key, share in PHOTO_CROPS.items()}
    return keys | {"min_crop": side, "max_crop": side * 5 // 4}


def _multiple(length: float) -> int:
    return int(np.ceil(length / STRIDE)) * STRIDE


def _at_most(side: int, image_side: float) -> int:
    return max(min(side, int(image_side) // STRIDE * STRIDE), MIN_SIDE)
