import subprocess
import sys

SCRIPT = """
import sys
from edgeopt.startup import prefer_lean_keras

prefer_lean_keras()
assert "keras" not in sys.modules
import keras

assert not {"matplotlib", "pandas", "scipy", "sklearn"} & set(sys.modules)
import pandas, sklearn

# A layer that needs SciPy still finds it.
assert keras.layers.STFTSpectrogram(frame_length=8)(keras.ops.ones((1, 32, 1))).shape[-1] == 5
"""


def test_keras_comes_without_its_optional_libraries_which_stay_importable():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
