"""The [net] section: the input, the solver and the augmentation."""

from dataclasses import replace
from enum import Enum
from functools import cached_property

from darknetpy.graph.graph import PRECISIONS, Shape
from darknetpy.layers.options import Dialect, Options, Source, option, parse_options

POLICIES = ("constant", "step", "steps", "exp", "poly", "sigmoid", "random", "sgdr")
CAFFE_POLICIES = ("fixed", "step", "exp", "inv", "multistep", "poly", "sigmoid")
SOLVERS = ("darknet", "sgd", "nesterov", "adagrad", "rmsprop", "adadelta", "adam")
STATE_FORMS = ("none", "binaryproto", "hdf5")
RECIPES = ("cfg", "fast", "finetune")
LETTER_BOX_STYLES = ("darknet", "centre", "corner")
BACKBONES = ("none", "resnet18")
MAX_SIDE = 1 << 14
MAX_OVERVIEW = 64
MAX_BATCH = 1 << 20
MAX_TIME_STEPS = 1 << 12
DEFAULT_THRESH, DEFAULT_NMS = 0.25, 0.45


class NetOptions(Options):
    """The input, the solver and the augmentation. It must be the first section."""

    ignored = (
        "augment_speed",
        "dynamic_minibatch",
        "loss_scale",
        "max_chart_loss",
        "optimized_memory",
        "show_details",
        "try_fix_nan",
        "use_cuda_graph",
        "workspace_size_limit_MB",
    )
    refused = {"contrastive": 0, "unsupervised": 0}
    # These affect only training, so a model that has them can still run inference.
    refused_in_training = {
        "adversarial_lr": 0,
        "attention": 0,
        "badlabels_rejection_percentage": 0,
        "center": 0,
        "clip": 0,
        "contrastive_color": 0,
        "contrastive_jit_flip": 0,
        "equidistant_point": 0,
        "max_ratio": None,
        "min_ratio": None,
        "mosaic_bound": 0,
        "notruth": 0,
        "num_sigmas_reject_badlabels": 0,
        "seq_scales": None,
        "sequential_subdivisions": None,
        "weights_reject_freq": 0,
    }

    dialect: Dialect = option(Dialect.ALEXEYAB, "The fork that the cfg was written for; our own key")
    width: int = option(0, "Input width in pixels", minimum=0, maximum=MAX_SIDE)
    height: int = option(0, "Input height in pixels", minimum=0, maximum=MAX_SIDE)
    channels: int = option(0, "Input channels", minimum=0)
    inputs: int = option(0, "Length of an input that is not an image", minimum=0)
    time_steps: int = option(1, "Length of a sequence, for recurrent layers", minimum=1, maximum=MAX_TIME_STEPS)
    track: bool = option(False, "Train on consecutive video frames; only `Trainer.step` supports this")
    letter_box: bool = option(False, "Letterbox images: keep the aspect ratio and pad, not stretch", pjreddie=True)
    letter_box_style: str = option(
        "darknet",
        "`centre` letterboxes as Ultralytics does, and `corner` as YOLOX does; our own key",
        choices=LETTER_BOX_STYLES,
    )
    pad_to: int = option(
        0, "In inference, pad a letterboxed image only to a multiple of this; our own key", minimum=0, maximum=MAX_SIDE
    )
    antialias: bool = option(False, "Shrink large images by averaging, in training and inference; our own key")
    pixel_range: tuple[float, ...] = option((), "Black and white levels of images of over 8 bits; our own key")
    blend_alpha: bool = option(False, "Blend transparent images onto a contrasting background; our own key")
    thresh: float = option(DEFAULT_THRESH, "The default minimum score of `detect`; our own key", minimum=0, maximum=1)
    thresh_offsets: tuple[float, ...] = option(
        (), "What each class adds to `thresh`; our own key", minimum=-1, maximum=1
    )
    nms: float = option(DEFAULT_NMS, "The default IoU limit of NMS; 0 is off; our own key", minimum=0, maximum=1)
    agnostic_nms: float = option(
        0.0, "Give a box one class, and apply NMS across classes above this IoU; our own key", minimum=0, maximum=1
    )
    overview: int = option(
        0,
        "A detector also runs on the input shrunk by this factor; 0 is off; our own key",
        minimum=0,
        maximum=MAX_OVERVIEW,
    )
    overview_from: int = option(
        0, "The `overview` gives only boxes of more input pixels across; our own key", minimum=0
    )
    input_padding: int = option(0, "Black pixels added on each side; our own key", minimum=0, maximum=MAX_SIDE)
    input_scale: tuple[float, ...] = option((1.0,), "Multiplies the padded input, or each channel; our own key")
    input_shift: tuple[float, ...] = option((0.0,), "Added after scaling, to all or each channel; our own key")
    init: str = option("darknet", "Weight initialization; our own key", choices=("darknet", "xavier"))
    pretrained: str = option("none", "The backbone that training starts from; our own key", choices=BACKBONES)
    recipe: str = option(
        "cfg", "`fast` lets `train` choose the settings, `finetune` sizes and rate; our own key", choices=RECIPES
    )
    licence: str = option("", "The licence that the weights' source states; our own key")

    batch: int = option(1, "Batch size: images in one training step", minimum=1, maximum=MAX_BATCH)
    subdivisions: int = option(1, "Mini-batches that a batch is split into", minimum=1, maximum=MAX_BATCH)
    iter_size: int = option(1, "Batches accumulated in one step; our own key", minimum=1, maximum=MAX_BATCH)
    shuffle: bool = option(True, "Shuffle the images in each epoch; our own key")
    max_batches: int = option(0, "Number of training steps", minimum=0)
    patience: int = option(0, "Stop after this many validations with no gain; 0 is off; our own key", minimum=0)
    snapshot: int = option(0, "Steps between checkpoints; 0 saves about once a minute; our own key", minimum=0)
    snapshot_format: str = option(
        "none", "Also save the solver state in this Caffe format; our own key", choices=STATE_FORMS
    )
    learning_rate: float = option(0.001, "The base learning rate", minimum=0)
    momentum: float = option(0.9, "SGD momentum", minimum=0, maximum=1)
    decay: float = option(0.0001, "Weight decay; Darknet's solver skips biases and batch norm", minimum=0)
    adam: bool = option(False, "Darknet's solver uses Adam instead of SGD")
    B1: float = option(0.9, "Adam's beta1", minimum=0, maximum=0.9999999)
    B2: float = option(0.999, "Adam's beta2", minimum=0, maximum=0.9999999)
    eps: float = option(1e-6, "Adam's epsilon", minimum=0, pjreddie=1e-7)
    muon: float = option(
        0.0,
        "With `adam`, Muon trains the filters before batch norm, at this multiple of the rate; our own key",
        minimum=0,
    )
    ema_alpha: float = option(0.0, "Decay of the weights' moving average (EMA); 0 is off", minimum=0, maximum=1)
    average_from: int = option(
        0,
        "A run of twice this many steps or more ends with the mean of its weights since this step; our own key",
        minimum=0,
    )
    precision: str = option(
        "float32",
        "The arithmetic of training and inference; `mixed` uses 16 bits where that is faster; our own key",
        choices=PRECISIONS,
    )

    solver: str = option("darknet", "Darknet's solver, or one of Caffe's; our own key", choices=SOLVERS)
    momentum2: float = option(0.999, "Beta2 of `solver=adam`; our own key", minimum=0, maximum=1)
    rms_decay: float = option(0.99, "Decay rate of `solver=rmsprop`; our own key", minimum=0, maximum=1)
    delta: float = option(1e-8, "The epsilon of Caffe's solvers; our own key", minimum=0)
    clip_gradients: float = option(-1.0, "Clip the gradient's L2 norm to this; negative is off; our own key")
    regularization_type: str = option("l2", "The kind of weight decay; our own key", choices=("l1", "l2"))

    policy: str = option("constant", "Learning-rate schedule", choices=dict.fromkeys((*POLICIES, *CAFFE_POLICIES)))
    lr_policy: str = option("", "A Caffe schedule; overrides `policy`; our own key", choices=CAFFE_POLICIES)
    stepsize: int = option(0, "Like `step`, for `lr_policy`; our own key", minimum=0)
    stepvalue: tuple[int, ...] = option((), "Steps at which the rate drops (multistep); our own key", minimum=0)
    burn_in: int = option(0, "Warm-up steps, over which the learning rate rises from 0", minimum=0)
    power: float = option(4.0, "Exponent of burn-in and of the poly, inv and random policies", minimum=0)
    step: int = option(1, "Steps between drops (step), or the midpoint (sigmoid)", minimum=1)
    scale: float = option(1.0, "Factor of each drop (step)", minimum=0)
    steps: tuple[int, ...] = option((), "Steps at which the rate changes (steps)")
    scales: tuple[float, ...] = option((), "The factor at each of `steps`", minimum=0)
    gamma: float = option(1.0, "Base (exp), steepness (sigmoid, inv), or factor of a drop (`lr_policy`)")
    learning_rate_min: float = option(1e-5, "The lowest rate (sgdr)", minimum=0)
    sgdr_cycle: int = option(0, "Steps in the first cycle (sgdr); 0 means `max_batches`", minimum=0)
    sgdr_mult: int = option(2, "How many times longer each cycle is than the last (sgdr)", minimum=1)

    flip: bool = option(True, "Mirror half of the images")
    hue: float = option(0.0, "Largest random hue shift, as a fraction of the colour wheel", minimum=0)
    saturation: float = option(1.0, "Largest random saturation factor", minimum=0)
    exposure: float = option(1.0, "Largest random brightness factor", minimum=0)
    blur: int = option(0, "Blur some images: 1 blurs only the background, more is the kernel size", minimum=0)
    gaussian_noise: float = option(0.0, "Standard deviation of random noise, in 8-bit levels", minimum=0)
    mosaic: bool = option(False, "Join four images into one")
    mosaic_until: float = option(1.0, "Fraction of the run that uses `mosaic`; our own key", minimum=0, maximum=1)
    mixup: bool = option(False, "Blend two images")
    cutmix: bool = option(False, "Paste part of one image into another (classifiers)")
    angle: float = option(0.0, "Largest rotation in degrees (classifiers)", minimum=0)
    aspect: float = option(1.0, "Largest random change of aspect ratio (classifiers)", minimum=0)
    min_crop: int = option(0, "Minimum short side before cropping (classifiers); 0 means `width`", minimum=0)
    max_crop: int = option(0, "Maximum short side before cropping (classifiers); 0 means twice `width`", minimum=0)
    label_smooth_eps: float = option(0.0, "Label smoothing (classifiers)", minimum=0, maximum=1)
    random: bool = option(False, "Multi-scale training (classifiers; detectors set it in the head)")
    object_crops: float = option(
        0.75, "The share of crops that are placed on an object; our own key", minimum=0, maximum=1
    )
    min_visible: float = option(
        0.25, "An object is labelled if a crop shows this share of its box; our own key", minimum=0, maximum=1
    )
    train_crop: int = option(
        0,
        "Train on square crops of this side, which for a detector lie mostly around objects; our own key",
        minimum=0,
        maximum=MAX_SIDE,
    )
    grow_from: float = option(1.0, "Starting fraction of the input size; our own key", minimum=0.1, maximum=1)
    resize_step: int = option(32, "Input sizes under `random` and `grow_from` are multiples of this", minimum=1)

    @property
    def input_shape(self) -> Shape:
        image = Shape(self.channels, self.height, self.width)
        return image if image.size else Shape(self.inputs, 1, 1)

    @property
    def uses_muon(self) -> bool:
        return bool(self.muon and self.adam and self.solver == "darknet")

    @cached_property
    def mini_batch(self) -> int:
        """The number of input rows in one forward pass of training."""
        return max(self.batch // self.subdivisions, 1) * self.time_steps

    @cached_property
    def passes_per_update(self) -> int:
        return self.subdivisions * self.iter_size

    @cached_property
    def images_per_update(self) -> int:
        return self.mini_batch * self.passes_per_update


def parse_net(source: Source, dialect: Dialect) -> NetOptions:
    """Parse [net], check its keys against each other, and fill in the defaults that depend on other keys."""
    net = parse_options(NetOptions, source, dialect)
    if not net.input_shape.size:
        missing = next(key for key in ("width", "height", "channels") if not getattr(net, key))
        raise source.error(missing, f"[net] gives no {missing}; set width, height and channels, or inputs")
    for key in ("input_scale", "input_shift"):
        if len(getattr(net, key)) not in (1, channels := net.input_shape.c):
            raise source.error(key, f"{key} needs one number, or one for each of the {channels} channels")
    if net.pixel_range and not (len(net.pixel_range) == 2 and net.pixel_range[0] < net.pixel_range[1]):
        raise source.error("pixel_range", "pixel_range needs two numbers, the lower first, such as 0,4095")
    if net.images_per_update > MAX_BATCH * net.time_steps:
        raise source.error("iter_size", f"batch times iter_size may be {MAX_BATCH} at most; lower one of them")
    if net.solver != "darknet" and net.adam:
        source.warn("adam", f"solver={net.solver} overrides adam=1; remove one of them")
    if net.solver in ("adagrad", "rmsprop") and net.momentum and source.section.get("momentum"):
        source.warn("momentum", f"solver={net.solver} has no momentum, so the key is ignored; remove it")
    if net.lr_policy and net.policy not in ("constant", net.lr_policy):
        source.warn("policy", f"lr_policy={net.lr_policy} overrides policy={net.policy}; remove one of them")
    lr_policy = net.lr_policy or ("" if net.policy in POLICIES else net.policy)
    return replace(
        net,
        lr_policy=lr_policy,
        policy="constant" if lr_policy else net.policy,
        dialect=dialect,
        sgdr_cycle=net.sgdr_cycle or net.max_batches,
        min_crop=net.min_crop or net.width,
        max_crop=net.max_crop or 2 * net.width,
    )


class ResizeMode(Enum):
    STRETCH = "stretch"
    LETTERBOX = "letterbox"
    CROP = "crop"  # the short side is scaled to the input's width, then the centre is cut out
