"""The kernels of kernels/tokens.cu, which code a network's tokens where they lie on the GPU."""

import numpy as np

from insearch.native.device import Device
from insearch.native.device_array import DeviceArray, empty, upload
from insearch.native.signed import BITS


def token_bytes(tokens: DeviceArray, width: int) -> DeviceArray:
    """The direction of each row of float32 as `width` bytes round 128."""
    codes = empty(tokens.device, (len(tokens), width), np.uint8)
    tokens.device.module.token_bytes(tokens.lend(), codes.lend())
    return codes


class Whitener:
    """Holds a whitening on the GPU. It takes a token's bytes to unit((unit(bytes - 128) - `mean`) @ `projection`)."""

    def __init__(self, device: Device, mean: np.ndarray, projection: np.ndarray, scale: float) -> None:
        self._projection, self._shift = upload(device, [projection, mean @ projection])
        self._scale = scale

    def code(self, tokens: DeviceArray) -> tuple[DeviceArray, np.ndarray]:
        """The whitened tokens times `scale` as bytes round 128, which stay on the GPU, and their signatures."""
        device, count = tokens.device, len(tokens)
        codes, signs = empty(device, (count, BITS), np.uint8), empty(device, (count, BITS // 32), np.uint32)
        given = tokens.lend(), self._projection.lend(), self._shift.lend()
        device.module.whiten(*given, self._scale, codes.lend(), signs.lend())
        return codes, np.asarray(signs).view(np.uint8)
