"""The engine on an NVIDIA GPU: cuBLAS through CuPy for dot products, and the ``.cu`` files for the rest."""
