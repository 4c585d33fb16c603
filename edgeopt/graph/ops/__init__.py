"""The operators. Each states once what may pass through it and what it can absorb."""

from edgeopt.graph.ops.base import Axes, Op, Opaque, Site, Spatial
from edgeopt.graph.ops.elementwise import Activation, Affine, Cast, Elementwise, Requantize, Softmax
from edgeopt.graph.ops.linear import Conv, ConvTranspose, Dense, Linear, Weights
from edgeopt.graph.ops.merging import Add, Concat, Multiply
from edgeopt.graph.ops.movement import Pad, Reshape, Slice, Transpose
from edgeopt.graph.ops.pooling import Pool, Reduce, Statistic, Upsample
