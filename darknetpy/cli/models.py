"""The `darknetpy models` command."""

import click

from darknetpy.cli.messages import say, show_table


@click.command(short_help="List the pretrained models that can be downloaded.")
def models() -> None:
    """List the pretrained models, and whether each is in the cache. A model is downloaded when it is first used.

    \b
    Examples:
      darknetpy detect yolov4-tiny dog.jpg
      darknetpy train yolov4-tiny my-photos --weights pretrained
    """
    from darknetpy.zoo.catalog import BACKBONES, DETECTORS, ONNX_DETECTORS
    from darknetpy.zoo.download import MB, find_cached, models_folder

    rows = [
        (name, model.description, f"{model.size / MB:.0f} MB", model.licence, "yes" if find_cached(model) else "no")
        for name, model in (DETECTORS | ONNX_DETECTORS | BACKBONES).items()
    ]
    show_table(("Name", "What it is", "Size", "Licence", "Cached"), rows, left=(0, 1, 3, 4))
    say(f"Downloads are kept in {models_folder()}")
