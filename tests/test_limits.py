"""What is past a limit of docs/reference/limits.md is refused, in a process with little memory and time to spare."""

import io
import json
import struct
import subprocess
import sys
import zlib

import pytest
from PIL import Image

CHILD = """
import json, resource, sys
from pathlib import Path
import av, chardet, cv2
from insearch import InputError
from insearch.formats.topics import read_topics
from insearch.formats.trec import read_judgements, read_run
from insearch.media.options import MediaOptions
from insearch.media.shots.table import read_shot_table
from insearch.media.stream import read_media
from insearch.media.subtitles.reading import read_subtitles
from insearch.search.example import Example

READERS = {
    "media": lambda path: list(read_media(path, MediaOptions())),
    "topics": read_topics,
    "qrels": read_judgements,
    "run": read_run,
    "videos": lambda path: read_shot_table(path, path),
    "subtitles": lambda path: read_subtitles(str(path), "").problem,
    "example": lambda path: Example.parse(path.read_text()),
}
room = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + (400 << 20)
resource.setrlimit(resource.RLIMIT_AS, (room, room))
resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
said = {}
for path in Path(sys.argv[1]).iterdir():
    try:
        said[path.name] = str(READERS[path.name.partition("-")[0]](path))[:300]
    except InputError as error:
        said[path.name] = str(error)[-300:]
print(json.dumps(said))
"""


def saved(format):
    Image.new("L", (8, 8)).save(out := io.BytesIO(), format)
    return bytearray(out.getvalue())


def png(width, height):
    data = saved("PNG")
    data[16:24] = struct.pack(">II", width, height)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return data


def jpeg(width, height):
    data = saved("JPEG")
    struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, height, width)
    return data


def gif(side, frames):
    """Frames of one pixel on a large canvas."""
    frame = b"," + struct.pack("<4HB", 0, 0, 1, 1, 0) + b"\x02\x02\x44\x01\x00"
    return b"GIF89a" + struct.pack("<HH3B", side, side, 0x80, 0, 0) + bytes(3) + b"\xff" * 3 + frame * frames + b";"


def tiff(pages):
    tags = b"".join(struct.pack("<HHII", tag, 4, 1, 1) for tag in (256, 257, 262, 273, 279))
    ends = [8 + 66 * page for page in range(1, pages)] + [0]
    return b"II*\0\x08\0\0\0" + b"".join(b"\x05\0" + tags + struct.pack("<I", end) for end in ends)


LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
DECLARED = " ".join(f'a{n} CDATA "x"' for n in range(2000))
CASES = {
    "media-wide.png": (png(60000, 60000), "pixels"),
    "media-thin.png": (png(1, 80_000_000), "a side of more than"),
    "media-wide.jpg": (jpeg(65000, 65000), "268 megapixels"),
    "media-long.gif": (gif(4000, 3000), "gigapixels"),
    "media-long.tif": (tiff(10_001), "10,000 pages"),
    "media-wide.y4m": (b"YUV4MPEG2 W30000 H30000 F25:1 C420\nFRAME\n" + bytes(999), "known format"),
    "media-thin.y4m": (b"YUV4MPEG2 W300000 H2 F25:1 C420\nFRAME\n" + bytes(999), "a side of more than"),
    "topics-deep.json": ("[" * 100_000, "not valid JSON"),
    "topics-deep.xml": ("<videoInstanceTopic>" * 10_000, "nested more than 100"),
    "topics-large.json": (17 << 20, "16 MiB"),
    "qrels-large": (513 << 20, "512 MiB"),
    "qrels-long": ("1 0 a 1\n" + "a " * 40_000, "line 2 is longer"),
    "run-declared": (f"<!DOCTYPE a [<!ATTLIST a {DECLARED}>]><a/>", "1,000 attributes"),
    "videos-large": (65 << 20, "64 MiB"),
    "videos-laughs": (f'<!DOCTYPE a [<!ENTITY e0 "ha">{LAUGHS}]><a>&e12;</a>', "entities"),
    "subtitles-large": (65 << 20, "64 MiB"),
    "subtitles-many": ("<tt>" + "<a/>" * 1_000_000, "1,000,000 elements"),
    "example-long": ("@" * 100_000, "10,000 characters"),
    "example-digits": (f"{__file__}@" + ",".join(["1" * 2000] * 4) + "x", "is not a box"),
}


@pytest.mark.skipif(sys.platform != "linux", reason="it measures its address space in /proc")
def test_what_is_past_a_limit_is_refused_in_little_memory(tmp_path):
    for name, (content, _) in CASES.items():
        with (tmp_path / name).open("wb") as file:
            if isinstance(content, int):
                file.truncate(content)
            else:
                file.write(content.encode() if isinstance(content, str) else content)
    done = subprocess.run([sys.executable, "-c", CHILD, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert {name: said for name, said in json.loads(done.stdout).items() if CASES[name][1] not in said} == {}
