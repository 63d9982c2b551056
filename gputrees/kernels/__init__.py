"""Compiled code: scalar rules, and the CPU and CUDA loops that call them."""
