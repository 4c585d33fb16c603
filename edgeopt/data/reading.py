"""What a user, or a trained model, says about how data is to be read."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Reading:
    """With `features`, exactly those columns are taken, in that order, and the target may lack."""

    target: str | None = None
    drop: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    group: str | None = None
    by_time: bool = False
    features: tuple[str, ...] | None = None
    image_size: tuple[int, int] | None = None
    image_channels: int | None = None


AS_STORED = Reading()
