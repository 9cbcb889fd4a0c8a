"""Reads the problem files of KernelBench and GPU MODE as operators, and their solutions as kernels."""
