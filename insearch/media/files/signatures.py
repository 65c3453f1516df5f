"""Recognising a picture or a video by its first bytes, where its name says nothing.

The patterns are stricter than the decoders' own probes, so that text, sound and documents don't match by chance.
"""

import os
import re

from insearch.media.images import jxl, raw, tiff

_HEAD_BYTES = 800
"""Enough for the sync bytes of four MPEG-TS packets."""
_SIGNATURES = (
    rb"\xff\xd8\xff|\x89PNG\r\n|GIF8[79]a.{0,9}[\0-\x08\x80-\xff]|RIFF.{4}WEBP|8BPS\0|qoif\0|%PDF-\d",
    rb"BM.{4}\0{4}.{4}[\x0c\x28\x34\x38\x40\x6c\x7c]\0{3}|P[56]\s(#[^\n]*\n)*\d+\s\d+\s(255|65535)\s",  # BMP, PNM
    rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",  # JPEG 2000
    raw.SIGNATURE.pattern,
    tiff.SIGNATURE.pattern,
    jxl.SIGNATURE.pattern,
    rb"\0\0..ftyp(?!M4[ABP] |F4[AB] )|\0...(moov|mdat|wide)",  # MP4, QuickTime, HEIC and AVIF, but not Apple's sound
    rb"\x1a\x45\xdf\xa3|RIFF.{4}AVI |FLV\x01[\x01\x05]|OggS.*\x80theora|YUV4MPEG2 W|DKIF\0|DHAV[\xf0-\xfd]|\.RMF\0",
    rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11|\x06\x0e\x2b\x34\x02\x05\x01\x01|\x1f\x07\0[\x3f\xbf]",  # ASF, MXF, DV
    # MPEG-PS, and raw streams of MPEG-2, H.264 and HEVC
    rb"\0\0\x01[\xb3\xba]|\0\0\0\x01([\x27\x47\x67][\x42\x4d\x58\x64\x6e\x7a\xf4]|\x09.\0\0|[\x40\x46]\x01)",
    rb"(?=(G.{187}){4}|(.{4}G.{187}){4}).*\0",  # MPEG-TS and M2TS; text has no zero bytes
)
_MEDIA = re.compile(b"|".join(_SIGNATURES), re.DOTALL)


def begins_as_media(path: str) -> bool:
    """False also for a file that can't be read, which is then counted with the other files that were passed over."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # a file object would double the time
        try:
            return _MEDIA.match(os.read(descriptor, _HEAD_BYTES)) is not None
        finally:
            os.close(descriptor)
    except OSError:
        return False
