"""Operators and the graph. Imports NumPy only."""

from edgeopt.graph.affine import AffineMap, ArrayFunction, Blocked, Shape, along, constant, fits
from edgeopt.graph.functions import FUNCTIONS, SELU_ALPHA, SELU_SCALE, Expression, Range
from edgeopt.graph.graph import MOST_ELEMENTS, Graph, Names, Node, Origin, Tensor
from edgeopt.graph.quant_params import HIGHEST, REDUCED_RANGE, PortScale, QuantParams
from edgeopt.graph.window import Pads, Window
