"""The pages of a PDF, drawn by PDFium as a viewer shows them."""

import contextlib
import math
import os
import threading
from pathlib import Path
from typing import Any

from PIL import Image

from insearch.media.images.base import FULL_SIZE, MAX_OTHER_PIXELS, LazyImage, Size, check_pages, check_size

_DRAWN_SCALE = 200 / 72
"""Pixels per point for a page that isn't a scan: 200 dpi."""
_DRAWN_SIDE = 8192
"""The most pixels on the longer side of such a page, which may be metres wide."""

_pdfium = threading.RLock()
"""PDFium isn't thread-safe, even for different documents."""
os.register_at_fork(before=_pdfium.acquire, after_in_parent=_pdfium.release, after_in_child=_pdfium.release)


class PdfImage(LazyImage):
    format = "PDF"

    def __init__(self, path: Path) -> None:
        import pypdfium2

        super().__init__()
        with _pdfium, contextlib.ExitStack() as opened:
            try:
                self._document = pypdfium2.PdfDocument(opened.enter_context(path.open("rb")))
            except pypdfium2.PdfiumError as error:
                if error.err_code in (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY):
                    raise ValueError("the PDF is encrypted; save a copy without its password") from error
                raise ValueError("the PDF is damaged, cut short or without pages") from error
            opened.callback(self._document.close)
            self.pages = len(self._document)
            check_pages(self.pages)
            if attachments := self._document.count_attachments():
                self.leave_out(f"the files attached to the PDF ({attachments:,}) aren't indexed")
            self._page: Any = None
            self.seek(0)
            self._opened = opened.pop_all()

    def close(self) -> None:
        with _pdfium:
            self._opened.close()

    def seek(self, frame: int) -> None:
        with _pdfium:
            if self._page is not None:
                self._page.close()
            self._page = self._document[frame]
            points, scale = self._page.get_size(), _scale(self._page)
        self.announce((max(1, round(points[0] * scale)), max(1, round(points[1] * scale))))

    def render(self, least: Size | None) -> Image.Image:
        size = least or self.size
        with _pdfium:
            scale = (max(size) - 0.001) / max(self._page.get_size())  # the bitmap's sides are rounded up
            with contextlib.closing(self._page.render(scale, rev_byteorder=True)) as bitmap:
                image = bitmap.to_pil().convert("RGB")
        if image.size != size:
            image = image.resize(size, Image.Resampling.NEAREST)
        image.info[FULL_SIZE] = self.size
        return image


def _scale(page: Any) -> float:
    """Pixels per point. A scan, which is a picture over most of the page, keeps its resolution, or gets 72 dpi."""
    import pypdfium2

    scales = []
    for picture in page.get_objects([pypdfium2.raw.FPDF_PAGEOBJ_IMAGE]):
        size, (left, bottom, right, top) = picture.get_px_size(), picture.get_bounds()
        check_size(size[0], size[1], MAX_OTHER_PIXELS)
        if (area := (right - left) * (top - bottom)) > math.prod(page.get_size()) / 2:
            scales.append(max(1, math.sqrt(math.prod(size) / area)))
    return max(scales, default=min(_DRAWN_SCALE, _DRAWN_SIDE / max(page.get_size())))
