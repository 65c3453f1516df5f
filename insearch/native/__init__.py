"""The C++ and CUDA kernels, behind classes that check their arguments and pick a device."""
