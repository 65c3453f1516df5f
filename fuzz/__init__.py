r"""Fuzzers for the readers of indexes and text files.

The tests run their first cases. For a longer run, with the kernels under AddressSanitizer and UBSan:

    pip install pybind11
    cmake -S . -B build/asan -DINSEARCH_SANITIZE=address,undefined -DINSEARCH_CUDA=OFF -DCMAKE_CXX_FLAGS=-O1 \
      -Dpybind11_DIR="$(python -m pybind11 --cmakedir)"
    cmake --build build/asan --target _cpu
    LD_PRELOAD="$(c++ -print-file-name=libasan.so) $(c++ -print-file-name=libstdc++.so)" ASAN_OPTIONS=detect_leaks=0 \
      python -m fuzz native --seconds 60 --module build/asan/_cpu.*.so
    python -m fuzz text --seconds 60

A fault is printed with the arguments that repeat it, and `--verbose` finds the case that crashes. The mutations are
blind, not guided by coverage. The CUDA kernels, and the decoders of FFmpeg and Pillow, aren't among the targets.
"""
