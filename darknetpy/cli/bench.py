import click

from darknetpy.cli.messages import show, show_table
from darknetpy.cli.options import Number, dialect_option, precision_option, threads_option


@click.command(short_help="Time each layer of a net on this machine.")
@click.argument("cfg")
@click.option("--train", "training", is_flag=True, help="Time training (forward and backward), not inference.")
@click.option("--batch", type=click.IntRange(1, 4096), metavar="N", help="Batch size.  [default: 1, or 8 with --train]")
@click.option("--seconds", type=Number(0, 3600), default=2.0, show_default=True, help="How long to measure.")
@precision_option()
@dialect_option
@threads_option
def bench(
    cfg: str,
    training: bool,
    batch: int | None,
    seconds: float,
    precision: str | None,
    dialect: str | None,
    threads: int | None,
) -> None:
    """Time each layer of CFG with random weights. CFG is a cfg or ONNX file, a run folder or a bundled cfg's name.

    FLOPs are counted as for direct convolution, so a layer that uses Winograd's algorithm or mixed precision can
    appear to exceed the processor's peak float32 rate.
    """
    from darknetpy.formats.cfg import read_cfg
    from darknetpy.network.model import build_model
    from darknetpy.network.model_files import find_cfg
    from darknetpy.network.profiling import LayerTime, profile
    from darknetpy.zoo.imports import imported

    model = build_model(read_cfg(find_cfg(imported(cfg))), dialect)
    batch = batch or (8 if training else 1) * model.options.time_steps
    result = profile(model, batch, training, threads, seconds, precision or model.options.precision)

    def figures(layer: LayerTime) -> list[str]:
        if not layer.seconds:
            return ["", "", ""]
        rate = layer.flops / layer.seconds
        speed = [f"{rate / 1e9:.0f}", f"{rate / result.peak_flops:.0%}"] if rate else ["", ""]
        return [f"{layer.seconds * 1e3:.3f}", *speed]

    rows = [
        [str(index), layer.section_names[0], str(shape), *figures(time)]
        for index, (layer, shape, time) in enumerate(zip(model.layers, model.shapes, result.layers, strict=True))
    ]
    total = LayerTime(sum(layer.seconds for layer in result.layers), sum(layer.flops for layer in result.layers))
    header = ["#", "layer", "output", "ms per image", "GFLOP/s", "of peak"]
    show_table(header, rows, ["", "total", "", *figures(total)], left=(1,))
    show(f"\nMeasured peak: {result.peak_flops / 1e9:.0f} GFLOP/s with {result.simd} on {result.threads} thread(s).")
    show("A layer with no time either needs no computation, or runs together with the layers before it.")
