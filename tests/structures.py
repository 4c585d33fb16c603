"""Fourteen common places for a BN: name -> (input shape, layers, ops that must stay)."""

from keras.layers import (
    ELU,
    Add,
    Concatenate,
    Conv1D,
    Conv2D,
    Conv2DTranspose,
    Dense,
    Flatten,
    GlobalAveragePooling2D,
    MaxPooling2D,
    ReLU,
)
from keras.layers import BatchNormalization as BN

IMAGE, SEQUENCE, ROW = (16, 16, 4), (16, 4), (24,)


def _two_convs(x):
    return [Conv2D(8, 3, padding="same")(x), Conv2D(8, 1)(x)]


def _two_readers(x):
    return [Dense(5)(x), Dense(3)(x)]


def _bn_and_dense(x):
    return [ELU()(BN()(x)), Dense(3)(x)]


STRUCTURES = {
    "Conv, BN": (IMAGE, lambda: [Conv2D(8, 3), BN()], 0),
    "ConvTranspose, BN": (IMAGE, lambda: [Conv2DTranspose(8, 3, 2), BN()], 0),
    "Conv1D, BN": (SEQUENCE, lambda: [Conv1D(8, 3), BN()], 0),
    "Dense on rank 3, BN": (SEQUENCE, lambda: [Dense(8), BN()], 0),
    "ELU, BN, valid Conv": (IMAGE, lambda: [Conv2D(8, 3), ELU(), BN(), Conv2D(8, 3)], 0),
    "ELU, BN, MaxPool, Flatten, Dense": (
        IMAGE,
        lambda: [Conv2D(8, 3), ELU(), BN(), MaxPooling2D(), Flatten(), Dense(5)],
        0,
    ),
    "ELU, BN, global average, Dense": (
        IMAGE,
        lambda: [Conv2D(8, 3), ELU(), BN(), GlobalAveragePooling2D(), Dense(5)],
        0,
    ),
    "Conv, MaxPool, BN": (IMAGE, lambda: [Conv2D(8, 3), MaxPooling2D(), BN()], 0),
    "two Convs, Concatenate, BN": (IMAGE, lambda: [_two_convs, Concatenate(), BN()], 0),
    "two Convs, Add, BN": (IMAGE, lambda: [_two_convs, Add(), BN()], 0),
    "ELU, BN, two Dense readers": (ROW, lambda: [Dense(16), ELU(), BN(), _two_readers], 0),
    "Dense read by a BN and a Dense": (ROW, lambda: [Dense(16), _bn_and_dense], 0),
    "ELU, BN, padded Conv": (
        IMAGE,
        lambda: [Conv2D(8, 3), ELU(), BN(), Conv2D(8, 3, padding="same")],
        1,
    ),
    "ReLU, BN, padded Conv": (
        IMAGE,
        lambda: [Conv2D(8, 3), ReLU(), BN(), Conv2D(8, 3, padding="same")],
        1,
    ),
}
