"""Camera raw files, developed by LibRaw with the camera's white balance."""

import os
import re
from pathlib import Path

from PIL import Image

from insearch.media.images.base import FULL_SIZE, LazyImage, Size

EXTENSIONS = (
    "3fr arw cr2 cr3 crw dcr dng erf fff iiq k25 kdc mef mos mrw nef nrw orf ori pef raf rw2 rwl sr2 srf srw x3f"
)
SIGNATURE = re.compile(
    rb"II\*\0.{4}CR|.{4}ftypcrx |II\x1a\0\0\0HEAPCCDR"  # Canon
    rb"|IIR[OS]\x08\0|MMOR\0\0|IIU\0|FUJIFILMCCD-RAW|\0MRM|FOVb|.{8}(IIII.waR|MMMMRaw)",  # Olympus ... Phase One
    re.DOTALL,
)
"""The first bytes of the raw formats that have their own. The others begin as any TIFF does."""
_SRGB_GAMMA = (2.4, 12.92)
_TRANSPOSED = 4  # the bit of LibRaw's `flip` that swaps width and height


class RawImage(LazyImage):
    format = "RAW"

    def __init__(self, path: Path) -> None:
        import rawpy

        super().__init__()
        try:
            with path.open("rb") as file:
                self._raw = rawpy.imread(file)
            sizes = self._raw.sizes
        except (rawpy.LibRawError, rawpy.NotSupportedError) as error:
            raise ValueError(_unreadable(error)) from error
        self.announce((sizes.height, sizes.width) if sizes.flip & _TRANSPOSED else (sizes.width, sizes.height))

    def close(self) -> None:
        self._raw.close()

    def render(self, least: Size | None) -> Image.Image:
        """Half the size needs no demosaicing, which takes most of the time."""
        half = (self.width + 1) // 2, (self.height + 1) // 2
        if least is not None and max(least) <= max(half):
            image = self._develop(half_size=True)
            if image.size in (half, self.size):  # otherwise its pixels are oblong or diagonal, and LibRaw resamples
                image.info[FULL_SIZE] = self.size
                return image
        return self._develop(half_size=False)

    def _develop(self, half_size: bool) -> Image.Image:
        import rawpy
        from threadpoolctl import threadpool_limits

        try:
            with threadpool_limits(1, "openmp"):  # once OpenMP has started threads, it hangs after a fork
                pixels = self._raw.postprocess(half_size=half_size, use_camera_wb=True, gamma=_SRGB_GAMMA)
        except rawpy.LibRawError as error:
            raise ValueError(_unreadable(error)) from error
        return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _unreadable(error: Exception) -> str:
    detail = os.fsdecode(error.args[0]).lower() if error.args else type(error).__name__
    return f"a camera raw file that is damaged, or of a kind that LibRaw doesn't read ({detail})"
