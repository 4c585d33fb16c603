"""What Keras 2 computed and Keras 3 has no layer or function for."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import keras
import tensorflow as tf


@keras.saving.register_keras_serializable(package="edgeopt")
def keras2_hard_sigmoid(x: Any) -> Any:
    """Slope 0.2, where Keras 3's function of the same name has 1/6."""
    return keras.ops.clip(x * 0.2 + 0.5, 0.0, 1.0)


@keras.saving.register_keras_serializable(package="edgeopt")
class MultiAxisBatchNormalization(keras.layers.Layer):
    """BatchNormalization with statistics along several axes, for inference only."""

    def __init__(
        self,
        axis: Sequence[int],
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.axis = tuple(axis)
        self.epsilon = epsilon
        self.center = center
        self.scale = scale
        self.supports_masking = True

    def build(self, input_shape: Sequence[int | None]) -> None:
        # As in Keras 2, the weights have the input's rank, with ones on the other axes.
        axes = {axis % len(input_shape) for axis in self.axis}
        shape = tuple(size if axis in axes else 1 for axis, size in enumerate(input_shape))

        def weight(name: str, initializer: str, trainable: bool) -> keras.Variable:
            return self.add_weight(
                name=name, shape=shape, initializer=initializer, trainable=trainable, autocast=False
            )

        self.gamma = weight("gamma", "ones", True) if self.scale else None
        self.beta = weight("beta", "zeros", True) if self.center else None
        self.moving_mean = weight("moving_mean", "zeros", False)
        self.moving_variance = weight("moving_variance", "ones", False)

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        """`training` is accepted so that a call with it stays visible in the model's graph."""
        if training and self.trainable:
            raise ValueError(f"layer '{self.name}' is called with training=True, but only infers")
        wide = partial(keras.ops.cast, dtype=keras.backend.result_type(inputs.dtype, "float32"))
        # One multiply and one add, which rounds as Keras 2 did.
        scale = keras.ops.rsqrt(wide(self.moving_variance) + self.epsilon)
        scale = scale * wide(self.gamma) if self.scale else scale
        shift = (wide(self.beta) if self.center else 0.0) - wide(self.moving_mean) * scale
        y = wide(inputs) * scale + shift
        return keras.ops.cast(y, self.compute_dtype)

    def compute_output_shape(self, input_shape: Sequence[int | None]) -> Sequence[int | None]:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        own = {"epsilon": self.epsilon, "center": self.center, "scale": self.scale}
        return {**super().get_config(), "axis": list(self.axis), **own}


@keras.saving.register_keras_serializable(package="edgeopt")
class AsymmetricUpSampling2D(keras.layers.UpSampling2D):
    """Bilinear without half-pixel centres, as up to TensorFlow 1.14."""

    def call(self, inputs: Any) -> Any:
        first = self.data_format == "channels_first"
        images = keras.ops.moveaxis(inputs, 1, -1) if first else inputs
        size = tf.shape(images)[1:3] * list(self.size)
        resized = tf.cast(tf.compat.v1.image.resize_bilinear(images, size), inputs.dtype)
        return keras.ops.moveaxis(resized, -1, 1) if first else resized


@keras.saving.register_keras_serializable(package="edgeopt")
class CausalSeparableConv1D(keras.layers.SeparableConv1D):
    """Its own `padding` is "valid", and applies after the causal one."""

    def _padder(self) -> keras.Layer:
        before = (self.kernel_size[0] - 1) * self.dilation_rate[0]
        return keras.layers.ZeroPadding1D((before, 0), self.data_format)

    def call(self, inputs: Any) -> Any:
        return super().call(self._padder().call(inputs))

    def compute_output_shape(self, input_shape: Sequence[int | None]) -> Sequence[int | None]:
        return super().compute_output_shape(self._padder().compute_output_shape(input_shape))
