"""Seeded random nets: against OpenCV where it reads them as Caffe does, and else by the import's verification."""

from random import Random

import pytest

from darknetpy import DarknetError
from tests.converters.caffe.caffe_nets import (
    assert_close,
    imported,
    in_opencv,
    layer,
    listed,
    noise,
    source,
    translated,
    write_net,
)


def window(rng):
    def sides(key, plain, low, high):
        down, across = rng.randint(low, high), rng.randint(low, high)
        return rng.choice([f"{plain}: {down}", f"{key}_h: {down} {key}_w: {across}"])

    return f"{sides('kernel', 'kernel_size', 1, 4)} {sides('stride', 'stride', 1, 3)} {sides('pad', 'pad', 0, 1)}"


def common_layers(rng, dims):
    flag = rng.choice(["true", "false"])
    group = rng.choice([1, 1, 2, dims[1] if dims[1:] else 1])
    filters = f"num_output: {group * rng.randint(1, 4)} group: {group} bias_term: {flag}"
    return [
        *[("Convolution", 1, f"{filters} {window(rng)} dilation: {rng.choice([1, 1, 2])}")] * 3,
        ("Convolution", 1, f"num_output: {dims[1] if dims[1:] else 1} kernel_size: 3 pad: 1"),
        *[("Pooling", 1, f"pool: {rng.choice(['MAX', 'AVE'])} {window(rng)}")] * 2,
        ("ReLU", 1, f"negative_slope: {rng.choice([0, 0.1, 0.3, 1.5, -0.5])}"),
        ("PReLU", 1, ""),
        (rng.choice(["Sigmoid", "TanH", "Dropout", "Split"]), 1, ""),
        ("LRN", 1, f"local_size: 3 alpha: 0.7 norm_region: {rng.choice(['WITHIN_CHANNEL', 'ACROSS_CHANNELS'])}"),
        ("BatchNorm", 1, f"eps: {rng.choice([1e-5, 0.1])}"),
        ("Scale", 1, f"bias_term: {flag}"),
        ("Concat", rng.randint(2, 3), f"axis: {rng.randint(1, 3)}"),
        ("Eltwise", rng.randint(2, 3), f"operation: {rng.choice(['SUM', 'PROD', 'MAX'])}"),
        ("Eltwise", 2, "coeff: 0.5 coeff: -2"),
        ("Softmax", 1, f"axis: {rng.randint(1, 3)}"),
    ]


def any_layers(rng, dims):
    def axis():
        return rng.randrange(-len(dims), len(dims))

    shape = listed("dim", [rng.choice([0, 0, -1, 1, 2, 3]) for _ in range(rng.randint(0, 4))])
    return [
        *rng.sample(common_layers(rng, dims), 8),
        *[("Reshape", 1, f"shape {{ {shape} }} axis: {rng.choice([0, axis()])} num_axes: {rng.randint(-1, 2)}")] * 6,
        ("Flatten", 1, f"axis: {axis()} end_axis: {axis()}"),
        ("Softmax", 1, f"axis: {axis()}"),
        ("Concat", 2, f"axis: {axis()}"),
        ("Scale", 1, f"axis: {axis()} num_axes: {rng.randint(-1, 2)} bias_term: true"),
        ("Scale", 2, "axis: 0"),
        ("InnerProduct", 1, f"num_output: 6 axis: {axis()} transpose: {rng.choice(['true', 'false'])}"),
        ("PReLU", 1, "channel_shared: true"),
        ("Convolution", 1, "num_output: 4 kernel_size: 2 kernel_size: 3 dilation: 3 dilation: 2 pad: 4"),
        ("Pooling", 1, f"pool: AVE round_mode: FLOOR {window(rng)}"),
        ("Pooling", 1, "global_pooling: true"),
    ]


def random_net(folder, seed, choices, in_place):
    """Layers that do not fit what came before are drawn again."""
    rng = Random(seed)
    first = dims = (rng.randint(1, 2), rng.choice([3, 4, 6]), rng.randint(6, 12), rng.randint(6, 12))
    text, names = source(*dims), ["data"]
    while text.count("\n") < 7:
        kind, count, settings = rng.choice(choices(rng, dims))
        bottoms = [names[-1], *rng.choices(names, k=count - 1)]
        rng.shuffle(bottoms)
        name = f"layer{text.count('layer {')}"
        top = names[-1] if in_place and kind in ("ReLU", "BatchNorm", "Dropout") and names[1:] else name
        longer = text + layer(kind, name, " ".join(bottoms), settings, top=top)
        try:
            translation = translated(folder, longer)
        except DarknetError:
            continue
        text, dims, names = longer, translation.blobs[translation.wiring.output].dims, [*names, top]
    return text, first


@pytest.mark.parametrize("seed", range(40))
def test_a_random_net_matches_opencv(tmp_path, seed):
    text, dims = random_net(tmp_path, seed, common_layers, in_place=False)
    prototxt, caffemodel, _ = write_net(tmp_path, text)
    net, _ = imported(prototxt, caffemodel, tmp_path)
    assert_close(net.forward(noise(*dims)), in_opencv(prototxt, caffemodel, noise(*dims)))


@pytest.mark.parametrize("seed", range(60))
def test_a_random_net_of_any_rank_is_verified(tmp_path, seed):
    text, dims = random_net(tmp_path, seed, any_layers, in_place=True)
    flags = {"bgr": True, "mean": (90, 110, 130), "scale": 0.02} if dims[1] == 3 else {}
    _, report = imported(*write_net(tmp_path, text)[:2], tmp_path, **flags)
    assert report.verification.difference < 1e-4
