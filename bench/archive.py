"""A large index of all the default channels, from the features in some small ones, whose own files are planted in it.

Extracting and assigning would take days, so the other keyframes are drawn from a pool that is assigned once:

    words  real descriptors, mirrored, transposed or negated; a keyframe is a random 1,500, with bits flipped
    scene  three real frames' tokens added place by place; a keyframe is one of those, with bits flipped and near words
    faces  one for each keyframe: a made-up person, drawn like the real ones, plus a real face's difference from another
    speech a cue for each shot, of words that follow Zipf's law

They are stored by the channels' own code, in commits of the usual size.
"""

import dataclasses
import functools
import io
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from insearch import Index
from insearch.channels.faces.gallery import FaceStore
from insearch.channels.scene.codebook import TokenCodebook, as_bytes
from insearch.channels.words.codebook import Codebook
from insearch.common.progress import silent
from insearch.indexing.pipeline import COMMIT_KEYFRAMES
from insearch.media.subtitles.cues import Cue
from insearch.models.runtime import Runtime
from insearch.native.arrayfile import load_arrays, save_arrays
from insearch.retrieval.postings.raw import RawDescriptors, Rows, Sample
from insearch.retrieval.postings.store import PostingsStore, VocabularyOptions
from insearch.retrieval.vectors import VectorStore, unit
from insearch.store import transcripts
from insearch.store.catalogue import write_settings
from insearch.store.reader import Reader, reading
from insearch.store.segments import KEYFRAME, SegmentStorage
from insearch.store.writer import NewKeyframe, Writer, writing

FILE_KEYFRAMES = 4 * COMMIT_KEYFRAMES
FEATURES = 1500
POOL_DESCRIPTORS = 4_000_000
POOL_FRAMES = 4096
NEAR_WORDS = 4
FACES_A_PERSON = 40
CODERS = {"words": Codebook, "scene": TokenCodebook}
RUNTIME = Runtime()
VECTORS = VectorStore(RUNTIME)


@functools.cache
def _blank_thumbnail() -> bytes:
    Image.new("RGB", (16, 12), "grey").save(jpeg := io.BytesIO(), "JPEG", optimize=True)
    return jpeg.getvalue()


def raw_of(reader: Reader, channel: str) -> Rows:
    return Rows.join(list(RawDescriptors(reader.storage(channel))))


def _add_postings(storage: SegmentStorage, coder: type, raw: Rows) -> None:
    columns = (np.split(column, raw.lengths.cumsum()[:-1]) for column in raw.columns)
    PostingsStore(RUNTIME, coder, VocabularyOptions(), FEATURES).add(storage, raw.documents, [*map(Sample, *columns)])


def _each(sources: Sequence[Path], read: Callable[[Reader], object]) -> list:
    results = []
    for source in sources:
        with reading(source) as reader:
            results.append(read(reader))
    return results


def _words_pool(raw: Rows, random: np.random.Generator) -> tuple[Codebook, dict[str, np.ndarray]]:
    cells = np.arange(128).reshape(4, 4, 8)
    mirrored, transposed = cells[::-1, :, -np.arange(8)], cells.transpose(1, 0, 2)[..., 2 - np.arange(8)]
    turns = [mirrored, transposed, np.roll(mirrored, 4, axis=2), np.roll(transposed, 4, axis=2)]
    chosen = np.resize(random.permutation(len(raw.columns[0]) * len(turns)), POOL_DESCRIPTORS)
    rows, turn = np.divmod(chosen, len(turns))
    pool = raw.columns[0][rows]
    for number, order in enumerate(turns):
        pool[turn == number] = pool[turn == number][:, order.ravel()]
    codebook = Codebook.train(pool, Codebook.sizing.most_words, 2, "auto", silent)
    words, signatures = codebook.encode(pool, 1)
    return codebook, {"words": words, "signatures": signatures[:, 0], "positions": raw.columns[1][rows]}


def _scene_pool(raw: Rows, random: np.random.Generator) -> tuple[TokenCodebook, dict[str, np.ndarray]]:
    starts, frames, positions = raw.lengths.cumsum() - raw.lengths, [], []
    for three in random.integers(len(starts), size=(POOL_FRAMES, 3)):
        rows = [starts[one] + np.arange(raw.lengths[three[0]]) % raw.lengths[one] for one in three]
        frames.append(as_bytes(sum(unit(raw.columns[0][some] - np.float32(128)) for some in rows)))
        positions.append(raw.columns[1][rows[0]])
    tokens = np.concatenate(frames)
    both = np.concatenate([tokens, raw.columns[0]])
    codebook = TokenCodebook.train(random.permutation(both), TokenCodebook.sizing.most_words, 2, "auto", silent)
    words, signatures = codebook.encode(tokens, NEAR_WORDS)
    arrays = {"words": words, "signatures": signatures[:, 0], "positions": np.concatenate(positions)}
    return codebook, arrays | {"lengths": np.array(list(map(len, frames)))}


def pool_of(sources: Sequence[Path], channel: str, folder: Path) -> tuple[dict, dict]:
    """The arrays of the codebook and of the pool, which are kept in `folder`."""
    paths = folder / f"{channel}-codebook.arrays", folder / f"{channel}-pool.arrays"
    if not paths[1].exists():
        raw = Rows.join(_each(sources, functools.partial(raw_of, channel=channel)))
        codebook, pool = {"words": _words_pool, "scene": _scene_pool}[channel](raw, np.random.default_rng(0))
        save_arrays(paths[0], codebook.arrays())
        save_arrays(paths[1], pool)
    return load_arrays(paths[0]), load_arrays(paths[1])


class _Assigned:
    """A coder for descriptors that are already a word and a signature."""

    @classmethod
    def from_arrays(cls, *_: object) -> "_Assigned":
        return cls()

    def encode(self, descriptors: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        return descriptors[:, :1], descriptors[:, 1:].copy().view(np.uint8)[:, None]


@functools.cache
def _persons(count: int, dimensions: int) -> np.ndarray:
    return np.random.default_rng(1).standard_normal((count, dimensions), np.float32)


def made_up_faces(real: np.ndarray, count: int, people: int, random: np.random.Generator) -> np.ndarray:
    """Two of one person have a cosine of about 0.6."""
    mean, covariance = real.mean(axis=0), np.cov(real.T)
    even = np.eye(len(mean)) * covariance.diagonal().mean()  # the real ones are of too few people to fill the space
    spread = np.linalg.cholesky((covariance + even) / 2).T.astype(np.float32)
    persons = _persons(people, real.shape[1])
    one, other = real[random.integers(len(real), size=(2, count))]
    changes = 0.3 * (one - other) + 0.47 * random.standard_normal(one.shape, np.float32) @ spread
    return unit(mean + 0.77 * persons[random.integers(people, size=count)] @ spread + changes)


def real_faces(sources: Sequence[Path]) -> np.ndarray:
    tables = _each(sources, lambda reader: VECTORS.read(reader.storage("faces")))
    return np.concatenate([table.vectors(np.arange(len(table))) for table in tables if len(table)])


@dataclasses.dataclass
class Archive:
    sources: Sequence[Path]
    folder: Path
    largest: int

    def __post_init__(self) -> None:
        self._random, self.index = np.random.default_rng(0), self.folder / "index"
        self._pools = {channel: pool_of(self.sources, channel, self.folder) for channel in CODERS}
        self._faces = real_faces(self.sources)
        tables = _each(self.sources, lambda reader: VECTORS.read(reader.storage("scene")))
        self._frames = np.concatenate([table.vectors(np.arange(len(table))) for table in tables])
        bits = self._random.integers(2**32, size=(3, 1 << 20, 4), dtype=np.uint32)
        self._flips = {"words": bits[0] & bits[1], "scene": bits[0] & bits[1] & bits[2]}

    def plant(self) -> None:
        Index.open(self.index, create=True)
        with writing(self.index) as writer:
            for channel, (codebook, _) in self._pools.items():
                facts = {"state": "frozen", "features": 0, "words": len(codebook["centroids"])}
                writer.storage(channel).add("codebook", codebook, **facts)
            for source in self.sources:
                with reading(source) as reader:
                    write_settings(writer.db, {"models": reader.settings()["models"]})
                    _copy(reader, writer, f"{source.name}/")
                writer.commit()

    def grow(self, keyframes: int) -> None:
        with writing(self.index) as writer:
            for first in range(writer.totals()["keyframes"], keyframes, FILE_KEYFRAMES):
                self._add_video(writer, f"made-up-{first}")

    def _add_video(self, writer: Writer, name: str) -> None:
        file, shots = writer.begin_file(f"/{name}", name, None, None, None, None), range(FILE_KEYFRAMES // 2)
        for shot in shots:
            writer.add_shot(file, shot, f"{name}#{shot * 100}", (shot * 100, shot * 100 + 99), (shot * 4, shot * 4 + 4))
        for first in range(0, FILE_KEYFRAMES, COMMIT_KEYFRAMES):
            numbers = range(first, first + COMMIT_KEYFRAMES)
            new = [NewKeyframe(file, at // 2, at * 50, at * 2, 768, 576, _blank_thumbnail()) for at in numbers]
            self._add_features(writer, writer.add_keyframes(new))
            writer.commit()
        said = self._random.zipf(1.2, (len(shots), 8)) % 50_000
        cues = [Cue(shot * 4, shot * 4 + 3, " ".join(f"w{word}" for word in said[shot])) for shot in shots]
        transcripts.add(writer.db, file, transcripts.EMBEDDED, "", cues, None)
        writer.finish_file(file, f"/{name}", [])
        writer.commit()

    def _add_features(self, writer: Writer, documents: np.ndarray) -> None:
        random, count = self._random, len(documents)
        for channel, lengths, rows in self._drawn(count):
            pool, flips = self._pools[channel][1], self._flips[channel]
            coded = np.empty((len(rows), 5), np.uint32)
            coded[:, 0] = pool["words"][rows, random.integers(pool["words"].shape[1], size=len(rows))]
            first = random.integers(len(flips) - len(rows))
            coded[:, 1:] = pool["signatures"].view(np.uint32).take(rows, axis=0) ^ flips[first : first + len(rows)]
            raw = Rows(documents, lengths, [coded, pool["positions"][rows]])
            _add_postings(writer.storage(channel), _Assigned, raw)
        frames = self._frames[random.integers(len(self._frames), size=(3, count))].sum(axis=0)
        VECTORS.add_rows(writer.storage("scene"), documents, frames)
        faces = made_up_faces(self._faces, count, self.largest // FACES_A_PERSON, random)
        boxes = np.tile(np.float16([0.4, 0.2, 0.6, 0.5]), (count, 1))
        clarities = random.integers(150, 230, count, np.uint8)
        FaceStore(RUNTIME).add_rows(writer.storage("faces"), documents, faces, clarities=clarities, boxes=boxes)

    def _drawn(self, count: int) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """For each channel, the keyframes' lengths and their rows of the pool."""
        yield "words", np.full(count, FEATURES), self._random.integers(POOL_DESCRIPTORS, size=count * FEATURES)
        lengths = self._pools["scene"][1]["lengths"]
        ends, frames = lengths.cumsum(), self._random.integers(POOL_FRAMES, size=count)
        yield "scene", lengths[frames], np.concatenate([np.arange(ends[at] - lengths[at], ends[at]) for at in frames])


def _copy(reader: Reader, writer: Writer, prefix: str) -> None:
    """A young index's files, under longer names, with their features and without their text."""
    files = {}
    for path, known in reader.files_under(None).items():
        files[known.id] = writer.begin_file(
            path, prefix + known.name, known.size, known.mtime_ns, None, known.shot_table
        )
        writer.finish_file(files[known.id], path, [])
    query = "SELECT file, number, name, first_frame, last_frame, start, end FROM shots"
    for file, number, name, *bounds in reader.db.execute(query):
        writer.add_shot(files[file], number, prefix + name, bounds[:2], bounds[2:])
    rows = reader.db.execute("SELECT id, file, shot, frame, time, width, height FROM keyframes").fetchall()
    added = writer.add_keyframes([NewKeyframe(files[file], *rest, reader.thumbnail(id)) for id, file, *rest in rows])
    moved = dict(zip((row[0] for row in rows), added, strict=True))

    def renumbered(documents: np.ndarray) -> np.ndarray:
        return np.array([moved[id] for id in documents[:, KEYFRAME].tolist()])

    for channel, coder in CODERS.items():
        raw = raw_of(reader, channel)
        _add_postings(writer.storage(channel), coder, raw._replace(documents=renumbered(raw.documents)))
    for channel, columns in (("scene", ()), ("faces", ("clarities", "boxes"))):
        if len(table := VECTORS.read(reader.storage(channel))):
            vectors, own = table.vectors(np.arange(len(table))), {name: table.column(name) for name in columns}
            VECTORS.add_rows(writer.storage(channel), renumbered(table.documents), vectors, **own)
