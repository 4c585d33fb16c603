"""Keras 2 models, rebuilt as Keras 3 models that compute the same."""
