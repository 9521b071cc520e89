"""The sections, keys and activations that each fork reads, and what to do where a fork lacks one."""

from itertools import product

from darknetpy.layers.options import Dialect

_FILTERS = "filters size stride pad padding activation batch_normalize"
_ANCHORED = "classes num anchors map jitter random"
_SCALES = "coord_scale object_scale noobject_scale class_scale"
_YOLO = """max mask ignore_thresh truth_thresh resize max_delta counters_per_class label_smooth_eps scale_x_y
    objectness_smooth iou_normalizer obj_normalizer cls_normalizer delta_normalizer iou_loss iou_thresh iou_thresh_kind
    beta_nms nms_kind"""
_POOL = "size stride padding"

# "*" holds the keys of every layer.
_ALL_FORKS = {
    "net": """width height channels inputs time_steps batch subdivisions max_batches learning_rate momentum decay adam
        B1 B2 eps policy burn_in power step scale steps scales gamma angle aspect saturation exposure hue""",
    "*": "learning_rate stopbackward onlyforward dontload dontloadscales",
    "convolutional": f"{_FILTERS} groups binary xnor flipped dot",
    "connected": "output activation batch_normalize",
    "rnn": "output activation batch_normalize shortcut",
    "crnn": "activation batch_normalize shortcut",
    "lstm": "output batch_normalize",
    "maxpool": _POOL,
    "avgpool": "",
    "route": "layers",
    "shortcut": "from activation",
    "upsample": "stride scale",
    "dropout": "probability",
    "softmax": "groups temperature tree spatial noloss",
    "cost": "type scale ratio",
    "yolo": f"{_ANCHORED} mask ignore_thresh truth_thresh",
    "region": f"""{_ANCHORED} {_SCALES} coords log sqrt softmax rescore thresh classfix absolute mask_scale bias_match
        tree""",
}
_OLDER_FORKS = {
    "net": "min_crop max_crop",
    "local": "filters size stride pad activation",
    "gru": "output batch_normalize",
    "detection": f"{_SCALES} coords classes rescore num side softmax sqrt max forced jitter random reorg",
    "crop": "crop_height crop_width flip angle saturation exposure noadjust shift",
    "reorg": "stride reverse",
    "normalization": "alpha beta kappa size",
    "batchnorm": "",
    "activation": "activation",
}
_NEWER_FORKS = {
    "net": """learning_rate_min sgdr_cycle sgdr_mult seq_scales track augment_speed sequential_subdivisions try_fix_nan
        weights_reject_freq equidistant_point badlabels_rejection_percentage num_sigmas_reject_badlabels ema_alpha
        use_cuda_graph loss_scale dynamic_minibatch optimized_memory workspace_size_limit_MB flip blur gaussian_noise
        mixup cutmix mosaic letter_box mosaic_bound contrastive contrastive_jit_flip contrastive_color label_smooth_eps
        resize_step attention adversarial_lr max_chart_loss show_receptive_field""",
    "*": "clip dont_update burnin_update train_only_bn",
    "convolutional": """stride_x stride_y dilation antialiasing assisted_excitation share_index cbn bin_output sway
        rotate stretch stretch_sway angle grad_centr reverse coordconv stream wait_stream""",
    "rnn": "hidden logistic",
    "crnn": "size stride dilation pad padding output hidden groups xnor",
    "maxpool": "stride_x stride_y maxpool_depth out_channels antialiasing maxpool_zero_nonmax",
    "local_avgpool": f"{_POOL} stride_x stride_y",
    "route": "groups group_id stream wait_stream",
    "shortcut": "weights_type weights_normalization",
    "dropout": "dropblock dropblock_size_rel dropblock_size_abs",
    "reorg3d": "stride reverse",
    "sam": "from activation",
    "scale_channels": "from activation scale_wh",
    "region": "max focal_loss resize",
    "yolo": f"""{_YOLO} new_coords focal_loss track_history_size sim_thresh dets_for_track dets_for_show
        track_ciou_norm embedding_layer""",
    "Gaussian_yolo": f"{_ANCHORED} {_YOLO} uc_normalizer yolo_point",
}
# pjreddie reads `max` in [yolo] and [region] too, but its arrays have room only for the default.
_PJREDDIE = {
    "net": "notruth random max_ratio min_ratio center clip",
    "*": "truth dontsave numload smooth",
    "deconvolutional": _FILTERS,
    "crnn": "output_filters hidden_filters",
    "gru": "tanh",
    "region": "background",
    "cost": "noobj thresh",
    "reorg": "flatten extra",
    "shortcut": "alpha beta",
    "logistic": "",
    "l2norm": "",
}
_ALEXEYAB = {
    "net": "unsupervised",
    "yolo": "show_details",
    "detection": "resize",
    "implicit": "filters atoms mean std",
    "empty": "",
}


def _merged(*tables: dict[str, str]) -> dict[str, set[str]]:
    keys = {kind: set[str]() for table in tables for kind in table if kind != "*"}
    for table, kind in product(tables, keys):
        keys[kind].update(table.get(kind, "").split(), () if kind == "net" else table.get("*", "").split())
    return keys


KEYS = {
    Dialect.PJREDDIE: _merged(_ALL_FORKS, _OLDER_FORKS, _PJREDDIE),
    Dialect.ALEXEYAB: _merged(_ALL_FORKS, _OLDER_FORKS, _NEWER_FORKS, _ALEXEYAB),
    Dialect.HANK_AI: _merged(_ALL_FORKS, _NEWER_FORKS),
}

_OLDER_ACTIVATIONS = "linear logistic loggy relu elu selu relie plse hardtan lhtan ramp leaky tanh stair"
_NEWER_ACTIVATIONS = f"""{_OLDER_ACTIVATIONS} swish mish hard_mish relu6 gelu revleaky normalize_channels
    normalize_channels_softmax normalize_channels_softmax_maxval"""
ACTIVATIONS = {
    fork: set((_OLDER_ACTIVATIONS if fork is Dialect.PJREDDIE else _NEWER_ACTIVATIONS).split()) for fork in Dialect
}

_SOLVER = """solver momentum2 rms_decay delta clip_gradients regularization_type lr_policy stepsize stepvalue iter_size
    shuffle patience snapshot snapshot_format init learning_rate_min sgdr_cycle sgdr_mult ema_alpha track
    precision recipe licence muon average_from"""
_AUGMENTATION = """flip blur gaussian_noise mosaic mixup cutmix min_crop max_crop label_smooth_eps random resize_step
    resize mosaic_until grow_from train_crop object_crops min_visible"""
_LOSSES = """max iou_thresh iou_thresh_kind iou_loss iou_normalizer obj_normalizer cls_normalizer delta_normalizer
    max_delta objectness_smooth counters_per_class focal_loss show_details off_target on_target loss_weight"""
_LAYERS = "lr_mult decay_mult init_scale object_prior numload dontsave pretrained use_global_stats"

# If a fork lacks one of these keys, it is dropped. Any other missing key is an error, unless it has its default value.
TRAINING_ONLY = frozenset(f"{_SOLVER} {_AUGMENTATION} {_LOSSES} {_LAYERS}".split())
# Keys for preprocessing and NMS are dropped too. The text says what the fork does instead.
PROCESSING = {
    **dict.fromkeys(("nms_kind", "beta_nms"), "uses plain IoU for NMS"),
    "thresh": "takes the score threshold on its command line; give this value with -thresh",
    "thresh_offsets": "has one score threshold for all classes",
    "agnostic_nms": "applies NMS only within each class, so one object may get boxes of several classes",
    **dict.fromkeys(("letter_box", "letter_box_style", "pad_to"), "resizes images in its own way"),
    **dict.fromkeys(("overview", "overview_from"), "runs the net at one size only, so it may miss large objects"),
    "nms": "applies NMS at an IoU of 0.45",
    "antialias": "does not smooth large images as training did; shrink them to about the input's size first",
    "pixel_range": "reads 8 bits; first scale deeper images so that this range becomes 0 to 255",
    "blend_alpha": "drops transparency; first put transparent images on a background that contrasts",
}

_RETRAIN, _GIVE_WEIGHTS = "remove the key and retrain", "give the weights too"
REMEDIES = {
    "groups": "put a 1x1 convolution in its place and retrain",
    **dict.fromkeys(("scale_x_y", "new_coords"), "convert --to yolov3 first and retrain briefly"),
    "hidden": "make it equal to output and retrain",
    **dict.fromkeys(("stride_x", "stride_y"), "use one stride for both axes and retrain"),
    **dict.fromkeys(("input_padding", "input_scale", "input_shift", "connections", "trainable"), _GIVE_WEIGHTS),
    **dict.fromkeys(("group_id", "dilation", "antialiasing", "share_index", "maxpool_depth", "out_channels"), _RETRAIN),
    **dict.fromkeys(("weights_type", "weights_normalization", "alpha", "beta", "flatten", "extra", "tanh"), _RETRAIN),
    **dict.fromkeys(("logistic", "size", "stride", "pad", "padding", "xnor", "activation", "output"), _RETRAIN),
    **dict.fromkeys(("output_filters", "hidden_filters", "axis", "weights_from", "biases_from"), _RETRAIN),
    **dict.fromkeys(("size_x", "size_y", "padding_x", "padding_y"), "use a square window and retrain"),
    "negative_slope": "use activation=leaky and retrain",
}
SECTION_REMEDIES = {
    "reorg": "put [reorg3d] there and retrain, since the two move values differently",
    "reorg3d": "put [reorg] there and retrain, since the two move values differently",
    "anchor_free": "export it with --to onnx, or train a YOLO cfg such as yolov4-tiny",
    "detection": "convert --to yolov3 first and retrain",
    "local": "convert --to yolov3 first, or put [convolutional] there, and retrain",
    "Gaussian_yolo": "convert --to yolov3 first",
    "prelu": "give the layer before it activation=leaky and retrain",
    "pooling": "put [maxpool] there and retrain, since none of its layers pools in this way",
    "batchnorm": "add --fold-batchnorm",
    "activation": "give the layer before it that activation",
}
