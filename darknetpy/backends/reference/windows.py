"""Sliding windows over an image (im2col), and the transpose of that operation (col2im)."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from darknetpy.graph.ops import Pair


@dataclass(frozen=True)
class Windows:
    size: Pair
    stride: Pair
    before: Pair  # padding above and to the left
    after: Pair
    dilation: int = 1

    def gather(self, x: np.ndarray, fill: float = 0) -> np.ndarray:
        """Return all windows as a view of shape (images, channels, size y, size x, rows, columns)."""
        padded = np.pad(x, ((0, 0), (0, 0), *zip(self.before, self.after, strict=True)), constant_values=fill)
        reach = tuple(self.dilation * (size - 1) + 1 for size in self.size)
        view = sliding_window_view(padded, (1, 1, *reach))[:, :, :: self.stride[0], :: self.stride[1], 0, 0]
        return view[..., :: self.dilation, :: self.dilation].transpose(0, 1, 4, 5, 2, 3)

    def scatter(self, cells: np.ndarray, height: int, width: int) -> np.ndarray:
        """Add each element of each window back to the pixel that it came from."""
        images, channels, _, _, rows, columns = cells.shape
        top, left = self.before
        padded = np.zeros((images, channels, top + height + self.after[0], left + width + self.after[1]), cells.dtype)
        for i, j in np.ndindex(*self.size):
            places = padded[:, :, i * self.dilation :: self.stride[0], j * self.dilation :: self.stride[1]]
            places[:, :, :rows, :columns] += cells[:, :, i, j]
        return padded[:, :, top : top + height, left : left + width]
