"""The still formats that other libraries than Pillow decode. Each file is written from the format's specification."""

import base64
import io
import struct
from concurrent.futures import ThreadPoolExecutor

import cv2
import imagecodecs
import numpy as np
import pillow_heif
import pypdfium2
import pytest
import tifffile
from footage import Reading, error, scene, stills, write
from PIL import ExifTags, Image, ImageOps, PngImagePlugin

from insearch import Example
from insearch.errors import MediaError
from insearch.media.images import base
from insearch.media.images.pages import read_page
from insearch.media.picture import read_picture

PIXELS = scene(0)
IMAGE = Image.fromarray(PIXELS)
SMOOTH = cv2.GaussianBlur(PIXELS, (0, 0), 3)
GREY = np.dstack([PIXELS[..., 1]] * 3)
INK = np.dstack([255 - PIXELS, np.zeros_like(PIXELS[..., 0])])
LAB = cv2.cvtColor(PIXELS, cv2.COLOR_RGB2LAB)
OPACITY = np.full((*PIXELS.shape[:2], 1), 255, np.uint8)
OPACITY[:40] = 0
ON_WHITE = np.where(OPACITY, PIXELS, 255)


def at_depth(values, bits):
    return np.float32(values / 255) if bits == 32 else np.rint(values / 255 * (2**bits - 1)).astype(f"u{bits // 8}")


def upright(pixels, code):
    image = Image.fromarray(pixels)
    image.getexif()[ExifTags.Base.Orientation] = code
    return np.asarray(ImageOps.exif_transpose(image))


def shown(path):
    reading = Reading(path)
    assert not reading.damage
    (keyframe,) = reading.keyframes
    assert keyframe.picture.size == keyframe.picture.pixels.shape[1::-1]
    return keyframe.picture.pixels


def dng(path, code=1):
    """A thumbnail, and under it the 12-bit RGGB mosaic of a sensor whose colours are those of sRGB."""
    light = (SMOOTH / SMOOTH.max()) ** 2.2 * 4095
    rows, columns = np.indices(light.shape[:2])
    mosaic = light[rows, columns, rows % 2 + columns % 2].astype(np.uint16)
    from_xyz = [n for value in (32406, -15372, -4986, -9689, 18758, 415, 557, -2040, 10570) for n in (value, 10000)]
    camera = [(271, "s", 0, "Maker"), (274, "H", 1, code), (50706, "B", 4, (1, 4, 0, 0))]
    camera += [(50721, "2i", 9, from_xyz), (50728, "2I", 3, (1,) * 6)]
    sensor = [(33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2)), (50717, "H", 1, 4095)]
    with tifffile.TiffWriter(path) as file:
        file.write(scene(1, 40, 30), subfiletype=1, subifds=1, extratags=camera, metadata=None)
        file.write(mosaic, photometric="cfa", extratags=sensor, metadata=None)
    return path


@pytest.mark.parametrize("name", ["a.dng", "a.tif", "upload", "caf\udce9.nef"])
@pytest.mark.parametrize("code", [1, 3, 6, 8])
def test_camera_raw_is_developed_at_full_size_and_upright(tmp_path, name, code):
    path, wanted = dng(tmp_path / "made", code).rename(tmp_path / name), upright(SMOOTH, code)
    assert np.corrcoef(shown(path).ravel(), wanted.ravel())[0, 1] > 0.98
    small = read_picture(path, 40)
    assert (
        small.size == wanted.shape[1::-1]
        and error(small.pixels, np.asarray(Image.fromarray(shown(path)).reduce(4))) < 4
    )
    (target,) = Example(path, (10, 20, 70, 90)).read(1024)
    left, top, right, bottom = target.crop_box
    assert np.array_equal(target.crop.pixels, shown(path)[top:bottom, left:right])


@pytest.mark.parametrize("name", ["a.dng", "a.tif"])
@pytest.mark.parametrize("lost", [5000, 38500])
def test_a_cut_raw_file_isnt_replaced_by_its_thumbnail(tmp_path, name, lost):
    path = dng(tmp_path / name)
    path.write_bytes(path.read_bytes()[:-lost])
    with pytest.raises(MediaError, match="camera raw file that is damaged"):
        Reading(path)


@pytest.mark.parametrize("name", ["scan.tif", "renamed.nef"])
def test_a_cameras_or_a_scanners_tiff_isnt_taken_for_raw(tmp_path, name):
    values = PIXELS if name == "renamed.nef" else at_depth(GREY[..., 0], 16)
    tifffile.imwrite(tmp_path / name, values, extratags=[(271, "s", 0, "NIKON")])
    assert np.array_equal(shown(tmp_path / name), PIXELS if values.ndim == 3 else GREY)


def psd(path, values, mode, version=1, size=None):
    """No layers, and the merged picture uncompressed."""
    height, width, channels = values.shape
    header = struct.pack(
        ">4sH6xHIIHH", b"8BPS", version, channels, *(size or (height, width)), 8 * values.itemsize, mode
    )
    planes = values.transpose(2, 0, 1).astype(values.dtype.newbyteorder(">"))
    path.write_bytes(header + bytes(8 + 4 * version + 2) + planes.tobytes())
    return path


@pytest.mark.parametrize("version", [1, 2], ids=["psd", "psb"])
@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize(
    ("mode", "values", "wanted"),
    [
        (1, GREY[..., :1], GREY),
        (3, PIXELS, PIXELS),
        (3, np.dstack([ON_WHITE, OPACITY]), ON_WHITE),
        (4, 255 - INK, PIXELS),
        (9, LAB, PIXELS),
    ],
    ids=["grey", "rgb", "rgba", "cmyk", "lab"],
)
def test_photoshop_files(tmp_path, version, bits, mode, values, wanted):
    assert error(shown(psd(tmp_path / "a", at_depth(values, bits), mode, version)), wanted) < (5 if mode == 9 else 1)


@pytest.mark.parametrize(("mode", "values", "wanted"), [(1, GREY[..., :1], GREY), (3, PIXELS, PIXELS)])
def test_32_bits_in_photoshop_are_linear_light(tmp_path, mode, values, wanted):
    assert error(shown(psd(tmp_path / "a", at_depth(values, 32) ** 2.2, mode)), wanted) < 1


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize(
    ("photometric", "channels", "extra", "wanted"),
    [
        ("separated", [INK, OPACITY], [2], ON_WHITE),
        ("separated", [INK * (OPACITY // 255), OPACITY], [1], ON_WHITE),
        ("separated", [INK, OPACITY, OPACITY], [0, 0], PIXELS),
        ("cielab", [LAB ^ np.uint8([0, 128, 128])], [], PIXELS),
        ("cielab", [LAB ^ np.uint8([0, 128, 128]), OPACITY], [2], ON_WHITE),
        ("icclab", [LAB], [], PIXELS),
        ("rgb", [PIXELS], [], PIXELS),
        ("rgb", [PIXELS * (OPACITY // 255), 255 - OPACITY, OPACITY], [0, 1], ON_WHITE),
        ("minisblack", [GREY[..., :1], OPACITY], [2], np.where(OPACITY, GREY, 255)),
        ("miniswhite", [255 - GREY[..., :1], OPACITY], [0], GREY),
    ],
)
def test_tiffs_with_any_colour_model_and_extra_channels(tmp_path, bits, planar, photometric, channels, extra, wanted):
    values = at_depth(np.dstack(channels), bits)
    tifffile.imwrite(
        path := tmp_path / "a.tif",
        values.transpose(2, 0, 1) if planar else values,
        photometric=photometric,
        planarconfig="separate" if planar else "contig",
        extrasamples=extra or None,
        compression="lzw",
        extratags=[(274, "H", 1, 6)],
    )
    assert error(shown(path), upright(wanted, 6)) < (5 if "lab" in photometric else 1)


def test_a_tiff_may_mix_kinds_of_page(tmp_path):
    palette = IMAGE.quantize()
    colours = np.resize(palette.getpalette(), (256, 3)).T.astype(np.uint16) * 257
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as file:
        file.write(np.asarray(palette), photometric="palette", colormap=colours)
        file.write(PIXELS[::4, ::4], subfiletype=1)
        file.write(np.dstack([INK, OPACITY]), photometric="separated", extrasamples=[2])
        file.write(GREY[..., 0] < 128, photometric="miniswhite")
        file.write(PIXELS / 255, photometric="rgb", tile=(32, 32))
        file.write(SMOOTH, compression="jpeg")
    wanted = [np.asarray(palette.convert("RGB")), ON_WHITE, (GREY >= 128) * 255, PIXELS, SMOOTH]
    assert max(error(key.picture.pixels, one) for key, one in zip(Reading(path).keyframes, wanted, strict=True)) < 2
    assert np.array_equal(read_page(path, 1, None).pixels, ON_WHITE)


@pytest.mark.parametrize("container", [False, True])
@pytest.mark.parametrize("bits", [8, 16, 32])
@pytest.mark.parametrize(
    ("values", "wanted"), [(PIXELS, PIXELS), (GREY[..., 0], GREY), (np.dstack([PIXELS, OPACITY]), ON_WHITE)]
)
def test_jpeg_xl(tmp_path, container, bits, values, wanted):
    """Pure colours are the same under any transfer function, and the encoder's choice depends on its version."""
    values = at_depth((values > 128) * 255, bits)
    (tmp_path / "a").write_bytes(imagecodecs.jpegxl_encode(values, lossless=True, effort=1, usecontainer=container))
    assert np.array_equal(shown(tmp_path / "a"), (wanted > 128) * 255)


@pytest.mark.parametrize(
    "content",
    [
        "/wpB8JOQR48AEogCANQAXeUSAAAVKqOMG7yc6/nyQ4fFtI3rDG21bWFJosg4NkkncEgSS8DGBRiG2QDMXGzngWBVkgA=",
        "/wpB8JNQtAgAEogCANQAXeUSAAAVKqOMG7yc6/nyQ4fFtI3rDG21bWFJosg4NkkncEgSa8DGBRiGsQGYOdRMBoJVSQI=",
    ],
    ids=["pq", "linear"],
)
def test_jpeg_xl_follows_its_transfer_function(tmp_path, content):
    """One flat colour, from FFmpeg's libjxl encoder with `-color_trc`, which imagecodecs can't set."""
    (tmp_path / "a").write_bytes(base64.b64decode(content))
    assert error(read_picture(tmp_path / "a").pixels, np.full((8, 8, 3), (60, 120, 180))) < 2


@pytest.mark.parametrize("code", range(1, 9))
def test_jpeg_xl_is_upright(tmp_path, code):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = code
    IMAGE.save(jpeg := io.BytesIO(), "JPEG", exif=exif, quality=98, subsampling=0)
    (tmp_path / "a").write_bytes(imagecodecs.jpegxl_encode_jpeg(jpeg.getvalue()))
    assert error(shown(tmp_path / "a"), upright(PIXELS, code)) < 3


def test_a_jpeg_xl_animation_gives_its_first_frame_and_says_so(tmp_path):
    (tmp_path / "a").write_bytes(imagecodecs.jpegxl_encode(np.stack([PIXELS, scene(1)]), lossless=True, effort=1))
    reading = Reading(tmp_path / "a")
    assert np.array_equal(reading.keyframes[0].picture.pixels, PIXELS) and "first frame" in reading.damage[0]


def drawn_pdf(path, page=b"/MediaBox[0 0 72 36]", trailer=b""):
    """The left half is red. Readers rebuild the table of objects that it lacks."""
    path.write_bytes(
        b"%PDF-1.4\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj\n"
        b"3 0 obj<</Type/Page/Parent 2 0 R/Contents 4 0 R" + page + b">>endobj\n"
        b"4 0 obj<</Length 23>>stream\n1 0 0 rg 0 0 36 36 re f\nendstream endobj\n"
        b"trailer<</Root 1 0 R" + trailer + b">>\n%%EOF"
    )
    return path


def test_each_page_of_a_scanned_pdf_is_a_shot_at_the_scans_resolution(tmp_path):
    pages = [PIXELS, np.full_like(PIXELS, 255), scene(1, 90, 200)]
    first, *rest = map(Image.fromarray, pages)
    first.save(path := tmp_path / "a.pdf", save_all=True, append_images=rest, resolution=300, quality=98, subsampling=0)
    with ThreadPoolExecutor(4) as pool:
        for reading in pool.map(Reading, [path] * 8):
            assert [shot.suffix for shot in reading.shots] == ["#0", "#1", "#2"]
            assert [(key.shot, key.picture.size) for key in reading.keyframes] == [(0, (160, 120)), (2, (90, 200))]
            assert max(error(key.picture.pixels, pages[key.shot]) for key in reading.keyframes) < 5
    small = read_page(path, 2, 100)
    assert (small.size, small.pixels.shape) == ((90, 200), (100, 45, 3))


@pytest.mark.parametrize("turns", range(4))
def test_a_drawn_pdf_is_turned_as_its_page_says(tmp_path, turns):
    wanted = np.full((100, 200, 3), 255)
    wanted[:, :100, 1:] = 0
    path = drawn_pdf(tmp_path / "a", b"/MediaBox[0 0 72 36]/Rotate %d" % (90 * turns))
    assert error(shown(path), np.rot90(wanted, -turns)) < 2


def test_pdfs_that_cant_be_read_say_why(tmp_path, monkeypatch):
    key = b"<" + b"ab" * 32 + b">"
    locked = b"/ID[<00><00>]/Encrypt<</Filter/Standard/V 1/R 2/P -4/O" + key + b"/U" + key + b">>"
    with pytest.raises(MediaError, match="is encrypted"):
        Reading(drawn_pdf(tmp_path / "a.pdf", trailer=locked))
    (tmp_path / "a.pdf").write_bytes(b"%PDF-1.7\n1 0 obj")
    with pytest.raises(MediaError, match="PDF is damaged"):
        Reading(tmp_path / "a.pdf")
    monkeypatch.setattr(base, "MOST_PAGES", 2)
    for name in ("a.pdf", "a.tif"):
        IMAGE.save(tmp_path / name, save_all=True, append_images=[IMAGE] * 2)
        with pytest.raises(MediaError, match="more than the 2 pages"):
            Reading(tmp_path / name)


def test_oversized_pictures_are_refused_from_their_headers(tmp_path):
    side = 20000
    psd(tmp_path / "a.psb", PIXELS, 3, 2, (side, side))
    square = 2 << 1 | (side - 1) << 3 | 1 << 21 | 1 << 24  # a height of 18 bits, a ratio of 1:1, default metadata
    (tmp_path / "a.jxl").write_bytes(b"\xff\x0a" + square.to_bytes(9, "little"))
    IMAGE.save(path := tmp_path / "a.pdf")
    path.write_bytes(path.read_bytes().replace(b"/Width 160\n/Height 120", b"/Width %d/Height %d" % (side, side)))
    with tifffile.TiffFile(dng(tmp_path / "a.dng"), mode="r+") as file:
        for name in ("ImageWidth", "ImageLength"):
            file.pages[0].pages[0].tags[name].overwrite(side)
    for path in tmp_path.iterdir():
        with pytest.raises(MediaError, match="20000x20000 is more than the 179 megapixels"):
            Reading(path)
    assert read_picture(drawn_pdf(tmp_path / "plan", b"/MediaBox[0 0 14400 7200]"), 64).size == (8192, 4096)


def heic(path, pixels=SMOOTH, **options):
    pillow_heif.from_pillow(Image.fromarray(pixels)).save(
        path, quality=90, enc_params={"preset": "ultrafast"}, **options
    )
    return path


@pytest.mark.parametrize("code", [2, 3, 5, 6, 8])
@pytest.mark.parametrize("in_boxes", [False, True])
def test_a_heic_is_turned_once(tmp_path, code, in_boxes):
    def exif(value):
        return b"Exif\0\0II*\0" + struct.pack("<IHHHIII", 8, 1, ExifTags.Base.Orientation, 3, 1, value, 0)

    path = heic(tmp_path / "a.heic", exif=exif(code if in_boxes else 1))
    path.write_bytes(data := path.read_bytes().replace(exif(1), exif(code)))
    assert exif(code) in data and (b"irot" in data or b"imir" in data) == in_boxes
    assert error(shown(path), upright(SMOOTH, code)) < 4


def hdr_signal(pixels, transfer):
    """By ITU-R BT.2100 and BT.2087, with white at 203 cd/m², from 0 to 1."""
    to_bt2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
    nits = 203 * (pixels / 255) ** 2.2 @ to_bt2020.T
    if transfer == 16:
        power = (nits / 10000) ** (2610 / 16384)
        return ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)
    light = (nits / 1000) ** (1 / 1.2)
    return np.where(light <= 1 / 12, np.sqrt(3 * light), 0.17883277 * np.log(abs(12 * light - 0.28466892)) + 0.55991073)


@pytest.mark.parametrize("transfer", [16, 18], ids=["pq", "hlg"])
@pytest.mark.parametrize("ending", ["avif", "heic", "png", "tif"])
def test_an_hdr_photo_is_tone_mapped(tmp_path, ending, transfer):
    wanted, path = (SMOOTH * 0.8).astype(np.uint8), tmp_path / f"a.{ending}"
    signal, cicp = hdr_signal(wanted, transfer), bytes([9, transfer, 0, 1])
    codes = (signal * 255).round().astype(np.uint8)
    if ending == "avif":
        deep = (signal * 1023).round().astype(np.uint16)
        path.write_bytes(imagecodecs.avif_encode(deep, 95, speed=10, bitspersample=10, primaries=9, transfer=transfer))
    elif ending == "heic":
        heic(path, codes, chroma=444, save_nclx_profile=True, color_primaries=9, transfer_characteristics=transfer)
    elif ending == "png":
        (chunks := PngImagePlugin.PngInfo()).add(b"cICP", cicp)
        Image.fromarray(codes).save(path, pnginfo=chunks)
    else:
        Image.fromarray(codes).save(path, icc_profile=bytes(144) + b"cicp\0\0\0\0" + cicp)
    assert error(shown(path), wanted) < 4 < error(codes, wanted)


@pytest.mark.parametrize("ending", ["jpg", "heic", "avif"])
def test_a_motion_photos_clip_is_named(tmp_path, ending):
    path, clip = tmp_path / f"a.{ending}", write(tmp_path / "clip.mp4", stills(3)).read_bytes()
    heic(path) if ending == "heic" else Image.fromarray(SMOOTH).save(path)
    photo = path.read_bytes()
    for trailer, is_named in ((clip, True), (b"a maker's notes", False)):
        path.write_bytes(photo + struct.pack(">I4s", 8 + len(trailer), b"mpvd") + trailer)
        reading = Reading(path)
        assert error(reading.keyframes[0].picture.pixels, SMOOTH) < 4
        assert ["motion photo" in reason for reason in reading.damage] == [True] * is_named


def test_other_parts_that_are_left_out_are_named(tmp_path):
    burst = pillow_heif.from_pillow(IMAGE)
    burst.add_from_pillow(IMAGE)
    burst.save(tmp_path / "a.heic", enc_params={"preset": "ultrafast"})
    assert "of its 2 pictures" in Reading(tmp_path / "a.heic").damage[0]
    with pypdfium2.PdfDocument(drawn_pdf(tmp_path / "a.pdf")) as document:
        document.new_attachment("photo.jpg").set_data(b"\xff\xd8")
        document.save(tmp_path / "b.pdf")
    assert "attached" in Reading(tmp_path / "b.pdf").damage[0]
    IMAGE.save(path := tmp_path / "a.mpo", save_all=True, append_images=[IMAGE])
    assert not Reading(path).damage
    data = bytearray(path.read_bytes())
    at = data.index(struct.pack("<I", 0x030000), data.index(b"MPF\0") + 50)
    data[at : at + 4] = data[at + 16 : at + 20] = struct.pack("<I", 0x020002)  # the two views of a stereo pair
    path.write_bytes(data)
    assert "of its 2 views" in Reading(path).damage[0]
