import struct
import subprocess
import sys
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from footage import Reading, error, scene
from PIL import ExifTags, Image, ImageFile, ImageOps, TiffImagePlugin

from insearch import Example
from insearch.errors import InputError, MediaError
from insearch.media.files.finding import find_media
from insearch.media.options import MediaOptions
from insearch.media.picture import as_picture, read_mask, read_picture

PIXELS = scene(0)
IMAGE = Image.fromarray(PIXELS)


def saved(path, image=IMAGE, **options):
    image.save(path, **options)
    return path


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("code", range(1, 9))
def test_every_exif_orientation(tmp_path, format, code):
    tagged = IMAGE.copy()
    tagged.getexif()[0x0112] = code
    upright = ImageOps.exif_transpose(tagged)
    path = saved(tmp_path / "picture", format=format, exif=tagged.getexif().tobytes())
    picture = read_picture(path, 80)
    assert picture.size == upright.size
    assert error(picture.pixels, np.asarray(upright.reduce(2))) < 5


@pytest.mark.parametrize("format", ["JPEG", "PNG", "BMP", "GIF", "WEBP", "AVIF", "TIFF", "PPM", "JPEG2000"])
def test_content_decides_the_format(tmp_path, format):
    reading = Reading(saved(tmp_path / "named wrongly.mp4", format=format))
    assert [(shot.suffix, shot.start) for shot in reading.shots] == [("", None)]
    assert error(reading.keyframes[0].picture.pixels, PIXELS) < 8
    assert not reading.damage


def test_cmyk(tmp_path):
    assert error(read_picture(saved(tmp_path / "a.jpg", IMAGE.convert("CMYK"), quality=95)).pixels, PIXELS) < 4


@pytest.mark.parametrize(("white", "dtype"), [(65535, np.uint16), (4095, np.uint16), (1, np.float32), (255, np.int32)])
def test_deep_grey(tmp_path, white, dtype):
    grey = PIXELS[..., 0]
    path = saved(tmp_path / "a.tif", Image.fromarray((grey / 255 * white).astype(dtype)))
    assert error(read_picture(path).pixels[..., 1], grey) < 1


def deep(pixels, white):
    """In OpenCV's order."""
    return (pixels[..., ::-1] / 255 * white).round().astype(np.uint16)


@pytest.mark.parametrize("white", [255, 1023, 4095, 16383, 65535])
@pytest.mark.parametrize(("name", "compression"), [("a.tif", 1), ("a.tif", 5), ("a.png", None)])
def test_deep_colour(tmp_path, white, name, compression):
    settings = [cv2.IMWRITE_TIFF_COMPRESSION, compression] if compression else []
    cv2.imwrite(str(path := tmp_path / name), deep(PIXELS, white), settings)
    assert np.array_equal(read_picture(path).pixels, PIXELS)


def test_deep_colour_has_a_white_for_each_page(tmp_path):
    pages = [scene(seed) for seed in range(4)]
    cv2.imwritemulti(str(path := tmp_path / "a.tif"), list(map(deep, pages, (4095, 1023, 65535, 4095))))
    assert np.array_equal([keyframe.picture.pixels for keyframe in Reading(path).keyframes], pages)


@pytest.mark.parametrize("opaque", [4095, 65535])
def test_deep_colour_is_upright_and_on_white(tmp_path, opaque):
    values = np.dstack([PIXELS / 255 * 4095, np.full(PIXELS.shape[:2], opaque)]).round().astype("<u2")
    values[:40, :, 3] = 0
    shown = np.rot90(read_picture(plain_tiff(tmp_path / "a.tif", values, Orientation=6, ExtraSamples=2)).pixels)
    assert (shown[:40] == 255).all() and np.array_equal(shown[40:], PIXELS[40:])


@pytest.mark.parametrize("planes", [0, slice(None)], ids=["grey", "colour"])
@pytest.mark.parametrize("white", [1, 255])
def test_a_tiff_in_floating_point_whose_highlights_may_pass_white(tmp_path, planes, white):
    values = (PIXELS / 255 * white).astype(np.float32)
    values[0, 0] = 1.5
    cv2.imwrite(str(path := tmp_path / "a.tif"), values[..., ::-1][..., planes], [cv2.IMWRITE_TIFF_COMPRESSION, 5])
    (keyframe,) = Reading(path).keyframes
    assert error(keyframe.picture.pixels[..., ::-1][..., planes], PIXELS[..., ::-1][..., planes]) < 0.1


def float_tiff(path, pixels, **changed):
    return plain_tiff(path, (pixels / 255).astype("<f4"), **changed)


def plain_tiff(path, values, **changed):
    """Uncompressed, in one strip."""
    height, width, depth = values.shape
    bits, kind = 8 * values.itemsize, 3 if values.dtype.kind == "f" else 1
    tags = TiffImagePlugin.ImageFileDirectory_v2()
    given = {"ImageWidth": width, "ImageLength": height, "SamplesPerPixel": depth, "PhotometricInterpretation": 2}
    given |= {"BitsPerSample": (bits,) * depth, "SampleFormat": (kind,) * depth, "RowsPerStrip": height}
    given |= {"Compression": 1, "StripOffsets": 0, "StripByteCounts": values.nbytes}
    tags.update({ExifTags.Base[name]: value for name, value in (given | changed).items()})
    with path.open("wb") as file:
        tags.save(file)
        file.write(values.tobytes())
    return path


def test_a_tiff_in_floating_point_is_upright_and_on_white(tmp_path):
    pixels = np.dstack([PIXELS, np.full(PIXELS.shape[:2], 255)])
    pixels[:40, :, 3] = 0
    shown = np.rot90(read_picture(float_tiff(tmp_path / "a.tif", pixels, Orientation=6, ExtraSamples=2)).pixels)
    assert (shown[:40] == 255).all() and np.array_equal(shown[40:], PIXELS[40:])


@pytest.mark.parametrize(
    ("tags", "reason"),
    [
        ({"ImageWidth": 9000, "ImageLength": 9000}, "67 megapixels"),
        ({"SamplesPerPixel": 60000, "BitsPerSample": 32, "SampleFormat": 3}, "2 GiB"),
        ({"PhotometricInterpretation": 32844}, "a kind that isn't read"),
    ],
)
def test_other_deep_tiffs_are_named_with_the_reason(tmp_path, tags, reason):
    with pytest.raises(MediaError, match=reason):
        read_picture(float_tiff(tmp_path / "a.tif", PIXELS, **tags))


@pytest.mark.parametrize("name", ["a.TGA", "a.pcx"])
def test_formats_without_a_signature_are_known_by_their_names(tmp_path, name):
    path = saved(tmp_path / name)
    assert [found.name for found in find_media(tmp_path)] == [name]
    assert np.array_equal(Reading(path).keyframes[0].picture.pixels, PIXELS)
    path.write_bytes(path.read_bytes()[:-4000])
    assert Reading(path).damage


def test_a_cut_webp_and_jpeg_xl_are_named_as_such(tmp_path):
    whole = saved(tmp_path / "a.webp").read_bytes()
    (tmp_path / "a.webp").write_bytes(whole[:900])
    (tmp_path / "a.jxl").write_bytes(b"\xff\x0a" + bytes(99))
    for name, reason in [("a.webp", f"cut short, at 900 of {len(whole):,} bytes"), ("a.jxl", "JPEG XL .* cut short")]:
        with pytest.raises(MediaError, match=reason):
            Reading(tmp_path / name)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_what_is_transparent_is_white(tmp_path, mode):
    pixels = np.dstack([PIXELS, np.full(PIXELS.shape[:2], 255, np.uint8)])
    pixels[:40] = 0
    image = Image.fromarray(pixels)
    picture = read_picture(saved(tmp_path / "a.png", image.quantize() if mode == "P" else image.convert(mode)))
    assert (picture.pixels[:40] == 255).all() and picture.pixels[40:].mean() < 200


@pytest.mark.parametrize(
    "options",
    [
        {"format": "JPEG"},
        {"format": "JPEG", "progressive": True},
        {"format": "PNG"},
        {"format": "GIF", "interlace": False},
    ],
)
def test_a_cut_file_gives_what_it_has_and_a_warning(tmp_path, options):
    path = saved(tmp_path / "cut", **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    reading = Reading(path)
    assert error(reading.keyframes[0].picture.pixels[:60], PIXELS[:60]) < 8
    assert reading.damage and not ImageFile.LOAD_TRUNCATED_IMAGES


@pytest.mark.parametrize(("code", "turns"), [(1, 0), (6, 1)])
def test_a_cut_tiff_gives_what_it_has_and_a_warning(tmp_path, code, turns):
    path = saved(tmp_path / "a.tif", tiffinfo={ExifTags.Base.Orientation: code})
    path.write_bytes(path.read_bytes()[:-400])
    reading = Reading(path)
    assert np.array_equal(np.rot90(reading.keyframes[0].picture.pixels, turns)[:20], PIXELS[:20]) and reading.damage


def test_a_jpeg_past_pillows_limit_is_read_and_the_limit_stays(tmp_path, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    assert read_picture(saved(tmp_path / "a.jpg"), 40).size == IMAGE.size
    assert Image.MAX_IMAGE_PIXELS == 1000


def test_pages_are_shots(tmp_path):
    pages = [IMAGE, Image.new("RGB", (50, 50), "white"), Image.fromarray(scene(1, 90, 200))]
    reading = Reading(saved(tmp_path / "a.tif", save_all=True, append_images=pages[1:]))
    assert [shot.suffix for shot in reading.shots] == ["#0", "#1", "#2"]
    assert [(key.shot, key.picture.size) for key in reading.keyframes] == [(0, (160, 120)), (2, (90, 200))]


def test_the_second_picture_in_a_phones_jpeg_is_no_page(tmp_path):
    path = saved(tmp_path / "a.jpg", format="MPO", save_all=True, append_images=[IMAGE.reduce(2)])
    assert [shot.suffix for shot in Reading(path).shots] == [""]


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP"])
def test_an_animation_is_a_video(tmp_path, format):
    rest = [Image.fromarray(scene(seed)) for seed in (1, 2)]
    reading = Reading(
        saved(tmp_path / "a", format=format, save_all=True, append_images=rest, duration=[700, 1200, 500])
    )
    assert reading.times == [(0, 0.7), (0.7, 1.9), (1.9, 2.4)]
    assert error(reading.keyframes[1].picture.pixels, scene(1)) < 8


def test_a_picture_is_shrunk_but_never_enlarged(tmp_path):
    path = saved(tmp_path / "a.jpg", IMAGE.resize((1601, 1203)))
    assert (read_picture(path, 160).size, read_picture(path, 160).pixels.shape) == ((1601, 1203), (120, 160, 3))
    assert read_picture(path, 5000).pixels.shape == (1203, 1601, 3)


def test_unusable_files_are_named_with_a_reason(tmp_path):
    huge = bytearray(saved(tmp_path / "a.png").read_bytes())
    huge[16:24] = struct.pack(">II", 60000, 60000)
    huge[29:33] = struct.pack(">I", zlib.crc32(huge[12:29]))
    for content, reason in [(b"", "empty"), (b"<html>404</html>", "known format"), (huge, "179 megapixels that")]:
        (tmp_path / "bad.png").write_bytes(content)
        for read in (read_picture, read_mask, Reading):
            with pytest.raises(MediaError, match=rf"bad\.png: .*{reason}"):
                read(tmp_path / "bad.png")
    with pytest.raises(MediaError, match="no such file"):
        read_picture(tmp_path / "missing.jpg")


def test_masks_however_they_are_saved(tmp_path):
    target = np.zeros((48, 64), bool)
    target[8:24, 16:56] = True
    ones = target.astype(np.uint8)
    palette = Image.fromarray(ones).convert("P")
    palette.putpalette([0, 0, 0, 128, 0, 0])
    masks = {
        "bits.png": Image.fromarray(target),
        "ones.png": Image.fromarray(ones),
        "deep.png": Image.fromarray(ones * np.uint16(65535)),
        "lossy.jpg": Image.fromarray(ones * 255),
        "colour.bmp": Image.fromarray(np.dstack([ones * 255] * 3)),
        "palette.png": palette,
        "black on clear.png": Image.fromarray(np.dstack([ones * 0, ones * 255])),
        "white on clear.png": Image.fromarray(np.dstack([ones * 0 + 255, ones * 255])),
    }
    for name, mask in masks.items():
        assert np.array_equal(read_mask(saved(tmp_path / name, mask)), target), name
    assert not read_mask(saved(tmp_path / "empty.png", Image.new("L", (9, 9)))).any()


def test_arrays():
    assert np.array_equal(as_picture(PIXELS[::-1]).pixels, PIXELS[::-1])
    assert not np.shares_memory(as_picture(PIXELS).pixels, PIXELS)
    assert as_picture(PIXELS[..., 0], 40).pixels.shape == (30, 40, 3)
    for bad in (PIXELS / 255, PIXELS[..., :2], PIXELS[:0], PIXELS[0, 0], PIXELS[None], "a.jpg", [[1], [2, 3]]):
        with pytest.raises(InputError, match="a picture must"):
            as_picture(bad)


@pytest.mark.parametrize("bad", [{"max_side": 0}, {"min_area": float("nan")}, {"long_take": "3"}, {"gradual": 2}])
def test_options_are_checked(bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        MediaOptions(**bad)


def test_a_jpeg_needs_no_video_or_heic_library(tmp_path):
    script = (
        "import sys; from insearch.media import picture, stream; picture.read_picture(sys.argv[1]);"
        "assert not {'av', 'pi_heif', 'cv2', 'rawpy', 'tifffile', 'imagecodecs', 'pypdfium2'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, saved(tmp_path / "a.jpg")], check=True, cwd=Path(__file__).parents[2])


@pytest.mark.parametrize("ending", ["jpg", "png", "tif"])
@pytest.mark.parametrize("code", range(1, 9))
@pytest.mark.parametrize("box", [(40, 90, 130, 150), (101, 33, 640, 590)])
def test_a_boxed_example_is_that_box_of_the_picture_as_displayed(tmp_path, ending, code, box):
    smooth = np.random.default_rng(code).integers(256, size=(12, 15, 3), dtype=np.uint8)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = code
    Image.fromarray(smooth).resize((901, 703), Image.Resampling.BICUBIC).save(
        path := tmp_path / f"a.{ending}", exif=exif
    )
    (target,), shown = Example(path, box).read(120), ImageOps.exif_transpose(Image.open(path))
    for ours, theirs in ((target.whole, shown), (target.crop, shown.crop(target.crop_box))):
        assert ours.size == theirs.size
        assert max(ours.pixels.shape) == min(max(theirs.size), 120)
        assert np.abs(ours.pixels - np.asarray(theirs.resize(ours.pixels.shape[1::-1]), int)).mean() < 3
