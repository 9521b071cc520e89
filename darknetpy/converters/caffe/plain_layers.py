"""Translates the Caffe layers that have no weights, to standard Darknet sections wherever those are equivalent."""

from dataclasses import replace
from math import prod

from darknetpy.converters.caffe.draft import Blob, Dims, Draft, nchw_shape
from darknetpy.converters.caffe.windows import pair_keys, stated_pair
from darknetpy.formats.caffe.net import CaffeLayer
from darknetpy.formats.caffe.schema import decimal, enum_name
from darknetpy.graph.graph import Shape
from darknetpy.layers.pooling import count_windows
from darknetpy.layers.reshape import reshaped

WITH_ACTIVATION = ("convolutional", "connected", "shortcut", "eltwise", "scale")
NAMED_SLOPES = {0: "relu", 0.1: "leaky", 0.01: "relie"}


def activation(draft: Draft, layer: CaffeLayer, x: Blob) -> Blob:
    slope = decimal(layer.message.relu_param.negative_slope)
    name = {"Sigmoid": "logistic", "TanH": "tanh"}.get(layer.type, NAMED_SLOPES.get(slope))
    keys: dict[str, object] = {"activation": name} if name else {"activation": "relu", "negative_slope": slope}
    if part := draft.fusable_part(x, WITH_ACTIVATION):
        part.keys |= keys
        part.layers.append(layer)
        return x
    return draft.add("activation", x, keys)


def pooling(draft: Draft, layer: CaffeLayer, x: Blob) -> Blob:
    settings, x = layer.message.pooling_param, draft.maps(x, rank=4)
    if (method := enum_name(settings, "pool").lower()) == "stochastic":
        raise layer.error("stochastic pooling is not implemented; use MAX or AVE")
    if settings.global_pooling:
        kind, keys = ("avgpool", {}) if method == "ave" else ("pooling", {"global_pooling": 1})
        return draft.add(kind, x, keys, (1, x.nchw.c, 1, 1))
    size, stride, padding = (stated_pair(layer, settings, key) for key in ("kernel_size", "stride", "pad"))
    ceil, sides = settings.ceil_mode and enum_name(settings, "round_mode") == "CEIL", (x.nchw.h, x.nchw.w)
    try:
        windows = count_windows(sides, size, stride, padding, ceil)
    except ValueError as error:
        raise layer.error(str(error)) from None
    dims, window = (1, x.nchw.c, *windows), pair_keys("size", size) | pair_keys("stride", stride)
    # Darknet puts the odd cell of its total padding last, which rounds up a stride of 2.
    total = 2 * padding[0] + (stride[0] - 1 if ceil else 0)
    is_square = all(down == across for down, across in (size, stride, padding))
    counts_alike = windows == tuple((side + total - size[0]) // stride[0] + 1 for side in sides)
    if is_square and counts_alike and total // 2 == padding[0] and (method == "max" or not padding[0]):
        return draft.add("maxpool" if method == "max" else "local_avgpool", x, window | {"padding": total}, dims)
    window |= pair_keys("padding", padding) | ({} if ceil else {"round_mode": "floor"})
    return draft.add("pooling", x, {"pool": method} | window, dims)


def local_response(draft: Draft, layer: CaffeLayer, x: Blob) -> Blob:
    settings = layer.message.lrn_param
    keys = {"size": settings.local_size, "alpha": decimal(settings.alpha), "beta": decimal(settings.beta)}
    keys |= {"within_channel": 1} if settings.norm_region else {"k": decimal(settings.k)}  # Caffe ignores k within one
    return draft.add("local_response", draft.maps(x, rank=4), keys)


def dropout(draft: Draft, layer: CaffeLayer, x: Blob) -> Blob:
    x = x if x.is_exclusive else draft.copy(x)  # [dropout] works in place, so other readers need a copy
    return draft.add("dropout", x, {"probability": decimal(layer.message.dropout_param.dropout_ratio)})


def upsample(draft: Draft, layer: CaffeLayer, x: Blob) -> Blob:
    scale, x = layer.message.upsample_param.scale, draft.maps(x, rank=4)
    if not (scale >= 1 and scale.is_integer()):
        raise layer.error(f"its scale is {scale:g}; give a whole number of 1 or more")
    return draft.add("upsample", x, {"stride": int(scale)}, (1, x.nchw.c, x.nchw.h * int(scale), x.nchw.w * int(scale)))


def concat(draft: Draft, layer: CaffeLayer, x: Blob, *others: Blob) -> Blob:
    settings = layer.message.concat_param
    axis = draft.axis(x, settings.concat_dim if settings.HasField("concat_dim") else settings.axis)
    if not others:
        return x
    draft.check_per_image(axis)
    blobs = x, *others
    if len({(len(blob.dims), blob.dims[:axis], blob.dims[axis + 1 :]) for blob in blobs}) > 1:
        raise layer.error(f"its bottoms may differ only along axis {axis}, but are {_listed(blobs)}; correct them")
    views = [draft.around(blob, axis, axis + 1) for blob in blobs]
    (first, start, _), length = views[0], sum(blob.dims[axis] for blob in blobs)
    keys = {"layers": [view.part for view, _, _ in views]} | ({"axis": start} if start > 1 else {})
    y = draft.add("route", x, keys, (*x.dims[:axis], length, *x.dims[axis + 1 :]))
    return replace(y, nchw=Shape._make((*first.nchw[: start - 1], length, *first.nchw[start:])))


def eltwise(draft: Draft, layer: CaffeLayer, x: Blob, *others: Blob) -> Blob:
    settings, blobs = layer.message.eltwise_param, (x, *others)
    operation, factors = enum_name(settings, "operation").lower(), [*map(decimal, settings.coeff)]
    if not others or len({blob.dims for blob in blobs}) > 1:
        raise layer.error(f"it needs two or more bottoms of one shape, but has {_listed(blobs)}; correct them")
    if factors and (len(factors) != len(blobs) or operation == "prod"):
        raise layer.error("coeff needs one number for each bottom, and does not go with PROD; correct it")
    views = [draft.view(blob) for blob in blobs]
    if operation != "max" and set(factors) <= {1}:
        views.sort(key=lambda view: view.part is not draft.parts[-1])  # saves a route
    keys: dict[str, object] = {"from": [view.part for view in views[1:]]}
    if operation == "sum" and set(factors) <= {1}:
        kind = "shortcut"
    elif operation == "prod" and len(views) == 2:
        kind = "sam"
    else:
        kind, keys = "eltwise", keys | ({"coeff": factors} if operation == "sum" else {"operation": operation})
    return draft.add(kind, views[0], keys | {"activation": "linear"})


def reshape(draft: Draft, layer: CaffeLayer, x: Blob) -> Blob:
    settings = layer.message.reshape_param
    shape, axis, count = list(settings.shape.dim), settings.axis, settings.num_axes
    dims = _reshaped(draft, x, shape, axis, count)
    keeps_batch = axis > 0 or (axis == 0 and shape[:1] == [0])
    if not (keeps_batch and shape and x.is_plain and len(x.dims) == 4 >= len(dims)):
        return replace(x, dims=dims)
    # Keep Caffe's own arguments, so that the reshape adapts when the input size changes.
    keys = {"shape": shape} | ({"axis": axis} if axis else {}) | ({"num_axes": count} if count >= 0 else {})
    return draft.add("reshape", draft.view(x), keys, dims)


def flatten(draft: Draft, layer: CaffeLayer, x: Blob) -> Blob:
    settings = layer.message.flatten_param
    first, last = draft.axis(x, settings.axis), draft.axis(x, settings.end_axis)
    if last < first:
        raise layer.error("its end_axis comes before its axis; correct either")
    dims = _reshaped(draft, x, [-1], first, last - first + 1)
    if not (first and x.is_plain) or nchw_shape(dims) == x.nchw:
        return replace(x, dims=dims)
    return draft.add("flatten", draft.view(x), {"axis": first, "end_axis": last}, dims)


def _reshaped(draft: Draft, x: Blob, shape: list[int], axis: int, count: int) -> Dims:
    try:
        rows, *sides = reshaped((draft.batch * x.dims[0], *x.dims[1:]), shape, axis, count) or (1,)
    except ValueError as error:
        raise draft.layer.error(f"{error}; correct it") from None
    if rows % draft.batch:
        raise draft.layer.error("it mixes the images of a batch; begin the shape with dim: 0, or use a batch of 1")
    return rows // draft.batch, *sides


def softmax(draft: Draft, layer: CaffeLayer, x: Blob) -> Blob:
    axis = draft.axis(x, layer.message.softmax_param.axis)
    if axis == 0 and x.dims[0] == 1:
        return draft.add("axis_softmax", x, {"axis": 0})
    draft.check_per_image(axis)
    x, axis, _ = draft.around(x, axis, axis + 1)
    return draft.add("axis_softmax", x, {"axis": axis})


def softmax_loss(draft: Draft, layer: CaffeLayer, x: Blob) -> Blob:
    """Translate SoftmaxWithLoss, or a deploy net's last Softmax, so that the net can be trained."""
    settings, axis = layer.message.loss_param, draft.axis(x, layer.message.softmax_param.axis)
    if axis == 0:
        raise layer.error("its classes lie along the batch; use axis 1 or more")
    keys: dict[str, object] = {"ignore_label": settings.ignore_label} if settings.HasField("ignore_label") else {}
    normalization = enum_name(settings, "normalization").lower()
    if settings.HasField("normalize") and not settings.HasField("normalization"):
        normalization = "valid" if settings.normalize else "batch_size"
    # [softmax] takes all the values at once, and a map that is 1x1 now may grow with the input.
    is_vector = x.dims[axis] == prod(x.dims) and (len(x.dims) == 2 or x.part.kind == "avgpool")
    if is_vector and not keys and normalization != "none":
        return replace(draft.add("softmax", x, {}), nchw=Shape(x.nchw.size, 1, 1))
    x, axis, _ = draft.around(x, axis, axis + 1)
    return draft.add("softmax_loss", x, {"axis": axis, "normalization": normalization} | keys)


def _listed(blobs: tuple[Blob, ...]) -> str:
    return ", ".join("x".join(map(str, blob.dims)) for blob in blobs[:8])
