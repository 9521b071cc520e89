"""One of our quantised exports, run in ONNX Runtime so that it can be scored. It has no parameters of ours."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from darknetpy.errors import DarknetError
from darknetpy.extras import needing
from darknetpy.formats.cfg import parse_cfg
from darknetpy.layers.heads.base import Candidates
from darknetpy.network.model import Model, build_model
from darknetpy.network.network import Network
from darknetpy.system import usable_cores
from darknetpy.zoo.imports import read_onnx
from darknetpy.zoo.onnx import family
from darknetpy.zoo.onnx.core import INPUT
from darknetpy.zoo.onnx.source import Source

with needing("onnx", "running an ONNX model"):
    import onnxruntime
    from onnx import ModelProto

CFG_KEY = "darknetpy_cfg"  # In the metadata of a quantised export, it says how to prepare images and filter boxes.


class RuntimeNet(Network):
    def __init__(self, model: Model, core: ModelProto, names: Sequence[str], threads: int | None = None) -> None:
        if not core.graph.input[0].type.tensor_type.shape.dim[2].dim_param:
            (cfg := model.cfg.copy()).sections[0].remove("pad_to")  # The graph takes only the full size.
            model = build_model(cfg, model.options.dialect, quiet=True)
        self.model, self.names, self.run_folder = model, tuple(names), None
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads or usable_cores(), 4
        options.add_session_config_entry("session.force_spinning_stop", "1")  # Idle threads would slow other nets.
        self._session = onnxruntime.InferenceSession(core.SerializeToString(), options, ["CPUExecutionProvider"])

    def forward(self, x: np.ndarray) -> np.ndarray:
        return self._session.run(None, {INPUT: x})[0]

    def candidates(self, x: np.ndarray, thresh: float, limit: int | None = None) -> Iterator[Candidates]:
        scale = np.tile(np.divide(self.model.input_shape[1:], x.shape[2:], dtype=np.float32)[::-1], 2)
        for image, (boxes, scores) in enumerate(zip(*self._session.run(None, {INPUT: x}), strict=True)):
            rows, classes = np.divmod(np.flatnonzero(scores > thresh), scores.shape[1])
            found = Candidates(np.full(len(rows), image), classes, scores[rows, classes], boxes[rows] * scale)
            yield found.take(np.sort(np.argsort(-found.score, kind="stable")[:limit]))


def load_quantised(name: str | Path, threads: int | None) -> RuntimeNet | None:
    """Return None for any other ONNX file."""
    path, content, _ = read_onnx(name)
    if CFG_KEY.encode() not in content:
        return None
    source = Source(path, content, keeps_overview=True)
    if not isinstance(text := family.stated(source, CFG_KEY), str):
        return None
    model = build_model(parse_cfg(text, path), quiet=True)
    if model.options.pad_to:
        source.input.type.tensor_type.shape.dim[2].dim_param = "height"
    names = family.class_names(source, (), model.classes)
    try:
        return RuntimeNet(model, source.model, names, threads)
    except Exception as error:  # ONNX Runtime's errors share no other base class.
        raise DarknetError(f"ONNX Runtime cannot run this model: {str(error)[:300]}", path) from None
