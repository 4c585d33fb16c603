"""What a user, or a trained model, says about how data is to be read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Reading:
    """With `features`, exactly those columns are taken, in that order, and others may be absent."""

    target: str | None = None
    drop: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    group: str | None = None
    by_time: bool = False
    infer_split: bool = False  # look for repeating IDs and timestamps to split by
    needs_target: bool = False
    features: tuple[str, ...] | None = None
    image_size: tuple[int, int] | None = None
    image_channels: int | None = None

    def for_input(self, sample: Sequence[int | None]) -> Reading:
        """Has images read at the size that a model's input takes."""
        height, width, channels = (*sample, 1)[:3] if len(sample) in (2, 3) else (None,) * 3
        if not height or not width or channels not in (1, 3):
            return self
        return replace(self, image_size=(height, width), image_channels=channels)


AS_STORED = Reading()
