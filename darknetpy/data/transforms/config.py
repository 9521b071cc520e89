"""The augmentation settings. With the defaults, images are not augmented."""

from dataclasses import dataclass, replace


@dataclass(frozen=True, kw_only=True)
class AugmentationConfig:
    """Fields are named after the cfg keys that they come from."""

    flip: bool = False
    hue: float = 0.0
    saturation: float = 1.0
    exposure: float = 1.0
    mosaic: bool = False
    mixup: bool = False
    blur: int = 0
    gaussian_noise: float = 0.0
    train_crop: int = 0

    # Detectors
    jitter: float = 0.0
    resize: float = 1.0
    letter_box: bool = False
    whole_image: bool = False  # pjreddie's jitter for [region] and [yolo]: place the uncropped image on a grey canvas
    object_crops: float = 0.75  # The other crops lie anywhere, so that backgrounds are learned too.
    min_visible: float = 0.25
    overview: int = 0
    max_boxes: int | None = None

    # Classifiers. Crops are in pixels at the cfg's input size, or `train_crop`; None is its longer side.
    angle: float = 0.0
    aspect: float = 1.0
    min_crop: int | None = None
    max_crop: int | None = None
    cutmix: bool = False
    label_smooth_eps: float = 0.0

    def is_identity(self, side: int) -> bool:
        """Return whether a classifier's square images of this side pass through unchanged."""
        crops = {self.min_crop or side, self.max_crop or side}
        return crops == {side} and replace(self, min_crop=None, max_crop=None) == AugmentationConfig()
