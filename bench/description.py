"""The `description` channel's accuracy and speed: python bench/description.py CAPTIONS [PART...] [--work DIR]

CAPTIONS is a set with media/, qrels.txt, and a `description` for each topic in topics.json. The parts are:

    accuracy  the mAP, and how often a hit is confident, with the described photo in the index and without it
    indexing  CPU seconds for a picture on one thread, and the vectors' cosines, beside `transformers` in fp32
    scale     one description in 200,000 made-up keyframes, warm and from the command line

`--avx2` keeps the networks of both sides to AVX2, on a processor that has more.
"""

import argparse
import functools
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image
from score_sets import confident_counts, mean_ap

from insearch import Index
from insearch.bench.measure import time_of
from insearch.common.shared_setting import one_network_thread
from insearch.formats.topics import read_topics
from insearch.formats.trec import read_judgements
from insearch.models.runtime import Runtime
from insearch.models.siglip.checkpoint import DEFAULT
from insearch.models.siglip.model import Siglip
from insearch.native import networks
from insearch.retrieval.vectors import VectorStore, unit
from insearch.store.writer import NewKeyframe, writing

KEYFRAMES, FILE_KEYFRAMES = 200_000, 2000
BATCH, ROUNDS = 8, 3
TORCH_ON_AVX2 = {"ATEN_CPU_CAPABILITY": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}


def indexed(captions: Path, work: Path) -> Index:
    index = Index.open(work / "captions", create=True, device="cpu", channels=["description"])
    index.add(captions / "media")
    return index


def descriptions(captions: Path) -> list[str]:
    return [topic["description"][0] for topic in read_topics(captions / "topics.json").values()]


def accuracy(captions: Path, work: Path) -> None:
    index, judgements = indexed(captions, work), read_judgements(captions / "qrels.txt")
    hits = index.run(read_topics(captions / "topics.json"))
    right, judged = confident_counts(hits, judgements)
    print(f"mAP {mean_ap(hits, judgements):.4f}; {right} of {judged} confident hits are the described photo")
    misled = sum(any(hit.confident and hit.shot not in judgements[id] for hit in own) for id, own in hits.items())
    print(f"{misled} of {len(hits)} descriptions have a confident hit among the other photos")


def indexing(captions: Path, work: Path) -> None:
    import torch
    import transformers

    torch.set_num_threads(1)
    ours, theirs = Siglip(DEFAULT, Runtime("cpu")), transformers.AutoModel.from_pretrained(DEFAULT)
    processor, texts = transformers.AutoProcessor.from_pretrained(DEFAULT), descriptions(captions)[:BATCH]
    pictures = [np.array(Image.open(path).convert("RGB")) for path in sorted((captions / "media").iterdir())[:BATCH]]

    def peer(size: int) -> np.ndarray:
        batches = (processor(images=pictures[at : at + size], return_tensors="pt") for at in range(0, BATCH, size))
        return np.vstack([theirs.vision_model(**batch).pooler_output for batch in batches])

    methods = {"insearch": functools.partial(ours.embed_pictures, pictures)}
    methods |= {f"transformers in batches of {size}": functools.partial(peer, size) for size in (1, BATCH)}
    with torch.inference_mode(), one_network_thread.held():
        tokens = processor(text=[*map(str.lower, texts)], padding="max_length", max_length=64, return_tensors="pt")
        for what, got, wanted in (
            ("pictures", ours.embed_pictures(pictures), peer(BATCH)),
            ("texts", ours.embed_texts(texts), theirs.text_model(tokens.input_ids).pooler_output.numpy()),
        ):
            print(f"{what}: a mean cosine of {(unit(got) * unit(wanted)).sum(1).mean():.4f} to the peer's vectors")
        rounds = [[time_of(method, time.process_time) for method in methods.values()] for _ in range(ROUNDS)]
    print(f"{ours.vision.network.description}; torch on {torch.backends.cpu.get_cpu_capability()}")
    for name, seconds in zip(methods, least := np.min(rounds, axis=0) / BATCH, strict=True):
        print(f"{name}: {1000 * seconds:.0f} ms of CPU a picture, {seconds / least[0]:.1f} times ours")


def archive(captions: Path, work: Path) -> Path:
    """Each keyframe's vector is the sum of three real ones, and a shot has two keyframes."""
    real, random = indexed(captions, work).vectors("description").vectors, np.random.default_rng(0)
    folder = Index.open(work / "archive", create=True, channels=["description"]).folder
    with writing(folder) as writer:
        for first in range(writer.totals()["keyframes"], KEYFRAMES, FILE_KEYFRAMES):
            file = writer.begin_file(f"/{first}", str(first), None, None, None, None)
            for shot in range(FILE_KEYFRAMES // 2):
                writer.add_shot(file, shot, f"{first}#{shot}", (shot * 100, shot * 100 + 99), (shot * 4, shot * 4 + 4))
            new = [NewKeyframe(file, at // 2, at * 50, at * 2, 768, 576, bytes(100)) for at in range(FILE_KEYFRAMES)]
            vectors = real[random.integers(len(real), size=(3, FILE_KEYFRAMES))].sum(axis=0)
            VectorStore(Runtime()).add_rows(writer.storage("description"), writer.add_keyframes(new), vectors)
            writer.finish_file(file, f"/{first}", [])
            writer.commit()
    return folder


def scale(captions: Path, work: Path) -> None:
    index, texts = Index.open(archive(captions, work), device="cpu"), iter(descriptions(captions))
    shots = [hit.shot for hit in index.search(description=next(texts))]
    for name, marks in (("warm", {}), ("with 20 marks", {"right": shots[:10], "wrong": shots[10:20]})):
        searches = [functools.partial(index.search, description=text, **marks) for text in itertools.islice(texts, 20)]
        wall, cpu = (
            statistics.median(time_of(search, clock) for search in searches)
            for clock in (time.perf_counter, time.process_time)
        )
        print(f"{name}: {1000 * wall:.0f} ms, and {1000 * cpu:.0f} ms of CPU")
    # A child's peak memory starts from its parent's, so a small process stands between this one and the command.
    command = [sys.executable, "-m", "insearch", "search", "--index", index.folder, "--description", next(texts)]
    for _ in range(ROUNDS):
        wall, cpu, peak = json.loads(subprocess.check_output([sys.executable, "-c", MEASURE, *map(os.fspath, command)]))
        print(f"command line: {wall:.2f} s, {cpu:.2f} s of CPU, {peak / 1024:.0f} MB")


MEASURE = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print([time.perf_counter() - began, used.ru_utime + used.ru_stime, used.ru_maxrss])
"""
PARTS = {"accuracy": accuracy, "indexing": indexing, "scale": scale}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("captions", type=Path)
    parser.add_argument("parts", nargs="*", help="by default, all")
    parser.add_argument("--work", type=Path, help="keeps the indexes for the next run")
    parser.add_argument("--avx2", action="store_true")
    arguments = parser.parse_args()
    if arguments.avx2:
        os.environ.update(TORCH_ON_AVX2)
        networks.instruction_sets = lambda: ["avx2"]
    with tempfile.TemporaryDirectory() as scratch:
        for part in arguments.parts or PARTS:
            PARTS[part](arguments.captions, arguments.work or Path(scratch))


if __name__ == "__main__":
    main()
