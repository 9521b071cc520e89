"""The loss of a [yolo] head on the GPU, which otherwise would stand idle while the host computes it."""

import numpy as np

from darknetpy.backends.cuda.gpu import FLOAT_BYTES
from darknetpy.backends.cuda.lowering.tensors import Tensors
from darknetpy.backends.cuda.transfers import Download
from darknetpy.backends.cuda.views import new_view
from darknetpy.graph.graph import Tensor
from darknetpy.graph.losses import YoloSettings, YoloTruth


class YoloLoss:
    def __init__(self, t: Tensors, output: Tensor, settings: YoloSettings) -> None:
        self._gpu, self._uploader, self._settings = t.plan.gpu, t.uploader, settings
        self._predictions = output.batch, *output.shape[1:], len(settings.anchors)
        self._table, self._total = self._gpu.allocate(0), new_view(1)
        self.cost = Download(self._gpu, self._total)
        self.truth: YoloTruth

    def plan(self, t: Tensors, output: Tensor) -> None:
        plan, (anchors, class_weights, *options), y = t.plan, self._settings, t.value(output).pixels()
        head = (
            plan.constant(anchors),
            plan.constant(class_weights),
            *self._predictions[1:],
            len(class_weights),
            *options,
        )
        costs = new_view(int(np.prod(self._predictions)))
        plan.on_host(self._launch, costs.size, head, (y, *y.strides), t.gradient(output), costs)
        plan.combine(self._total, costs)
        plan.on_host(self.cost.start, self._total)
        plan.on_host(self.cost.hold, self._total)

    def _launch(self, threads: int, head: tuple[float, ...], *buffers: object) -> None:
        truth, images = self.truth, np.arange(self._predictions[0] + 1)
        pairs = np.column_stack([np.ravel_multi_index(truth.predictions, self._predictions), truth.truth_index])
        parts = [
            np.searchsorted(truth.image, images).astype(np.int32),
            np.searchsorted(truth.predictions[0], images).astype(np.int32),
            np.column_stack([truth.class_id, truth.box]).astype(np.float32),
            pairs.astype(np.int32),
        ]
        table = np.concatenate([part.ravel().view(np.float32) for part in parts])
        if table.size > self._table.size:
            self._table = self._gpu.allocate(2 * table.size)
        self._uploader.upload(self._table.address, table)
        starts = self._table.address + FLOAT_BYTES * np.cumsum([0, *(part.size for part in parts[:-1])])
        iou_weight = self._settings.iou_normalizer / max(len(pairs), 1)
        self._gpu.launcher("yolo_loss", threads, head, (*starts.tolist(), iou_weight), *buffers)()
