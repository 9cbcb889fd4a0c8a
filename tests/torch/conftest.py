import device  # noqa: F401 (it puts the emulated module in place before any test imports the package)
import pytest
import torch


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
