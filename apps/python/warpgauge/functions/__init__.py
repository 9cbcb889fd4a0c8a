"""The PyTorch functions. `warpgauge` itself has their public names."""
