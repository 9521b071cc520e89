"""Record timm's ResNet-18 outputs on a seeded image, which tests/zoo/test_resnet.py compares ours with.

Run it in an environment that has torch and timm:

    python benchmarks/timm_outputs.py > tests/zoo/timm_resnet18.json
"""

import json

import numpy as np
import timm
import torch

SEED, SHAPE = 0, (1, 3, 75, 101)  # odd sides, so that a difference in padding shows
VALUES = 100  # evenly spaced ones are kept of each output

model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
image = torch.from_numpy(np.random.RandomState(SEED).rand(*SHAPE).astype(np.float32))
mean, deviation = (torch.tensor(model.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
outputs = {}
for name in ("layer1", "layer2", "layer3", "layer4", "fc"):
    getattr(model, name).register_forward_hook(lambda module, x, y, name=name: outputs.update({name: y.numpy().copy()}))
with torch.no_grad():
    model((image - mean) / deviation)


def sample(y):
    """Keep some positive values and the mean. The others are mostly ReLU's zeros, which prove little."""
    positive = np.flatnonzero(y > 0) if y.ndim == 4 else np.arange(y.size)
    indices = positive[np.linspace(0, len(positive) - 1, VALUES).astype(int)]
    values = [round(float(value), 5) for value in y.flat[indices]]
    return {"shape": y.shape, "mean": float(y.mean()), "indices": indices.tolist(), "values": values}


versions = f"timm {timm.__version__}, torch {torch.__version__}"
print(json.dumps({"versions": versions, "seed": SEED, "shape": SHAPE, **{n: sample(y) for n, y in outputs.items()}}))
