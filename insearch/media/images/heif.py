"""HEIC photos, decoded by libheif. No Pillow plugin is registered, since that would change the host's Pillow."""

import re
from pathlib import Path

from PIL import Image

from insearch.media.images.base import CICP, MAX_PIXELS, LazyImage, Size

SIGNATURE = re.compile(rb".{4}ftyp(hei[cxms]|hev[cx]|mif1|msf1)", re.DOTALL)
_TURN = re.compile(rb"\0\0\0\x09(irot[\x01-\x03]|imir)")
"""The boxes that rotate or mirror a picture. libheif applies them, and cameras repeat them in EXIF."""


class HeifImage(LazyImage):
    """The primary image of the file."""

    format = "HEIF"

    def __init__(self, path: Path) -> None:
        import pi_heif

        super().__init__()
        self.filename, data = path, path.read_bytes()
        self._heif, self._is_turned = pi_heif.open_heif(data), bool(_TURN.search(data))
        self.announce(self._heif.size, MAX_PIXELS)
        if len(self._heif) > 1:
            self.leave_out(f"only the main one of its {len(self._heif):,} pictures is indexed")
        if data[8:12] in (b"msf1", b"hevc", b"hevx"):
            self.leave_out("only the cover of this image sequence is indexed")

    def render(self, least: Size | None) -> Image.Image:
        heif, data = self._heif, self._heif.data  # decoding may correct the size
        image = Image.frombytes(heif.mode, heif.size, data, "raw", heif.mode, heif.stride)
        image.info["icc_profile"] = heif.info.get("icc_profile")
        if colours := heif.info.get("nclx_profile"):
            image.info[CICP] = colours["color_primaries"], colours["transfer_characteristics"]
        if not self._is_turned and heif.info["exif"]:
            image.info["exif"] = heif.info["exif"]
        return image
