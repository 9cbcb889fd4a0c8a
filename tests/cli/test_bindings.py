"""The extension module's argument handling, which needs neither PyTorch nor a GPU."""

import importlib.util

import pytest
from program import BUILD

MODULES = list((BUILD / "apps/python").glob("_native*.so"))
pytestmark = pytest.mark.skipif(not MODULES, reason="this build has no Python module")
SOFTMAX = {"dtype": 0, "rows": 2, "cols": 8, "x": None, "y": None, "x_stride": 8}


@pytest.fixture(scope="module")
def native():
    return importlib.util.module_from_spec(importlib.util.spec_from_file_location("_native", MODULES[0]))


def test_keywords_must_be_exactly_the_declared_ones(native):
    native.__spec__.loader.exec_module(native)
    with pytest.raises(ValueError, match="a tensor is null"):
        native.softmax_forward(0, SOFTMAX)
    with pytest.raises(TypeError, match="unknown keyword y_strid"):
        native.softmax_forward(0, SOFTMAX | {"y_strid": 8})
    with pytest.raises(TypeError, match="missing keyword y"):
        native.softmax_forward(0, {name: value for name, value in SOFTMAX.items() if name != "y"})
