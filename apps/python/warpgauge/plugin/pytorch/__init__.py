"""Runs operators whose reference is PyTorch. Only this folder and `problems` import it."""
