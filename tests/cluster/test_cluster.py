"""The driver's logic, with workers that are threads. One process is the oracle."""

import collections
import itertools
import random
import shutil
import sqlite3
from types import SimpleNamespace

import clusters
import footage
import networks
import numpy as np
import pytest
import scenes
from click.testing import CliRunner
from clusters import contents

from insearch import ClusterError, Decoded, Index, InputError, ModelError, StoreError, cluster
from insearch.channels.scene.channel import SceneChannel
from insearch.channels.scene.stored import SceneStore
from insearch.cli.commands import app
from insearch.cluster.actors import Node
from insearch.cluster.jobs import Job, Sample
from insearch.cluster.pool import slots
from insearch.media.drawing import emblem
from insearch.media.video.decoder import Video
from insearch.retrieval.base import Store
from insearch.retrieval.postings.store import PostingsStore
from insearch.store.staging import StagedWriter, StagingArea
from insearch.store.writer import writing

EMBLEM = np.asarray(emblem(0))
ADDRESS = "stand-in:1"
FEW = {"words.features.count": 150, "words.features.enlarge_below": 0}


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    """Photos, a long video and a broken file, indexed by one process."""
    root = tmp_path_factory.mktemp("alone")
    scenes.photos(root / "media", range(10))
    footage.write(root / "media" / "long.mp4", clusters.edited(0, 48, longest=8), rate=10)
    (root / "media" / "broken.jpg").write_text("no picture")
    options = {"scene.model": networks.backbone(root / "toy.onnx"), "scene.tokens": 64, **FEW}

    def new(folder, channels=("words", "scene"), **more):
        return Index.open(folder, create=True, device="cpu", channels=channels, options=options | more)

    index = new(root / "index")
    report = index.add(root / "media")
    return SimpleNamespace(media=root / "media", index=index, report=report, new=new, ranking=ranking(index))


@pytest.fixture
def link(monkeypatch, use_threads):
    stand_in = clusters.StandIn(3).install(monkeypatch)
    monkeypatch.setattr("faulthandler.enable", lambda _: None)
    monkeypatch.setattr("insearch.cluster.executor.PART_SECONDS", (12, 12))
    monkeypatch.setattr("insearch.cluster.dispatch.LEAST_COMMIT_SECONDS", 0)
    monkeypatch.setattr("insearch.indexing.pipeline.COMMIT_KEYFRAMES", 3)
    yield stand_in
    stand_in.close()


def ranking(index):
    return {hit.shot: hit.score for hit in index.search(object=EMBLEM, top=12)}


def assert_same(index, alone):
    assert contents(index.folder) == contents(alone.index.folder)
    assert ranking(index) == pytest.approx(alone.ranking, rel=1e-3)


def codebooks(index):
    return sorted(path.read_bytes() for path in (index.folder / "segments").glob("*-codebook-*"))


def test_a_cluster_builds_the_index_of_one_process(alone, link, tmp_path):
    index, fractions = alone.new(tmp_path), collections.defaultdict(list)
    report = index.add(alone.media, cluster=ADDRESS, progress=lambda stage, done: fractions[stage].append(done))
    assert_same(index, alone)
    assert codebooks(index) == codebooks(alone.index)
    for count in ("files", "shots", "keyframes", "skipped", "warnings"):
        assert getattr(report, count) == getattr(alone.report, count)
    assert fractions["reading"] == sorted(fractions["reading"]) and fractions["reading"][-1] == pytest.approx(1)
    assert len({actor for actor, job in link.jobs() if job.part}) == 3
    assert link.bytes_returned < index.info()["bytes"] / 20
    assert index.thumbnail(index.search(object=EMBLEM)[0]) == alone.index.thumbnail(
        alone.index.search(object=EMBLEM)[0]
    )


@pytest.mark.parametrize("seed", range(2))
def test_the_work_of_lost_workers_is_done_again_and_only_once(alone, link, tmp_path, monkeypatch, seed):
    monkeypatch.setattr("insearch.cluster.tasks.KILLS", 6)  # all five deaths may fall on one file, which must stay
    chance, calls = random.Random(seed), collections.defaultdict(itertools.count)
    fatal = {"start": [0], "exchange": chance.sample(range(16), 2), "store": chance.sample(range(6), 3), "train": [0]}

    def fate(method, _):
        return next(calls[method]) in fatal.get(method, ()) and chance.choice(["before", "after"])

    link.fate, index = fate, alone.new(tmp_path)
    index.add(alone.media, cluster=ADDRESS)
    assert len(link.actors) >= 4 + len(link.present)
    assert_same(index, alone)
    assert index.info()["channels"]["words"]["features"] == alone.index.info()["channels"]["words"]["features"]


def test_a_stopped_driver_resumes(alone, link, tmp_path):
    def stop(stage, _):
        if stage == "reading" and index.info()["files"] >= 2:
            raise KeyboardInterrupt

    index = alone.new(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        index.add(alone.media, cluster=ADDRESS, progress=stop)
    kept = index.info()["files"]
    assert index.search(object=EMBLEM) and 2 <= kept < 11
    assert index.add(alone.media, cluster=ADDRESS).files == 11 - kept
    assert_same(index, alone)


def test_parts_that_do_not_meet_are_read_again(alone, link, tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO")
    times = Video.frame_times
    monkeypatch.setattr(Video, "frame_times", lambda video: np.delete(times(video), 200).tolist())
    index = alone.new(tmp_path)
    index.add(alone.media, cluster=ADDRESS)
    assert "don't meet" in caplog.text and contents(index.folder) == contents(alone.index.folder)


def test_a_part_that_crashes_takes_only_its_own_video(alone, link, tmp_path):
    def fate(method, arguments):
        jobs = [ticket.job for ticket in arguments[0]] if method == "exchange" else []
        return any(type(job) is Job and job.part and job.part.stop > 1e9 for job in jobs) and "crashes"

    link.fate = fate
    report = alone.new(tmp_path).add(alone.media, cluster=ADDRESS)
    assert report.files == 10 and report.skipped[1] == (str(alone.media / "long.mp4"), "it crashes the decoder")
    assert [len(table) for table in contents(tmp_path)] == [10, 10, 10]


def test_a_file_whose_workers_are_killed_is_skipped_alone(alone, link, tmp_path):
    def fate(method, arguments):
        jobs = [ticket.job for ticket in arguments[0]] if method == "exchange" else []
        return any(type(job) is Job and job.source.path.endswith("3.jpg") for job in jobs) and "before"

    link.fate = fate
    report = alone.new(tmp_path).add([alone.media / f"{k}.jpg" for k in range(6)], cluster=ADDRESS)
    ((file, reason),) = report.skipped
    assert report.files == 5 and file == str(alone.media / "3.jpg") and "4 workers were killed" in reason


def test_workers_that_always_die_end_the_run(alone, link, tmp_path, monkeypatch):
    monkeypatch.setattr("insearch.cluster.pool.REFRESH_SECONDS", 0)
    for fatal, message in (("start", "dies as it starts"), ("begin", "lost with nothing done")):
        link.fate = lambda method, _, fatal=fatal: method == fatal and "before"
        with pytest.raises(ClusterError, match=message):
            alone.new(tmp_path).add(alone.media / "1.jpg", cluster=ADDRESS)


def test_a_large_collection_is_sampled_all_over_and_trained_on_once(alone, link, tmp_path, monkeypatch):
    trained, train = [], PostingsStore._train
    monkeypatch.setattr(PostingsStore, "_train", lambda *given: trained.append(given[2]) or train(*given))
    indexes = []
    for workers in (3, 2):
        del link.present[workers:]
        indexes.append(index := alone.new(tmp_path / str(workers), **{"words.vocabulary.freeze": 2500}))
        index.add(alone.media, cluster=ADDRESS)
        assert contents(index.folder) == contents(alone.index.folder)
        words = index.info()["channels"]["words"]
        assert (words["vocabulary"], words["features"]) == (
            "frozen",
            alone.index.info()["channels"]["words"]["features"],
        )
        assert not list(index.folder.glob("segments/words-raw*"))
        assert index.check().damage == []
    assert trained.count("frozen") == 2 and codebooks(indexes[0]) == codebooks(indexes[1])
    (times,) = {job.times for _, job in link.jobs() if isinstance(job, Sample)}
    assert times[0] < 12 and times[-1] > 36
    assert scenes.confident(index.search(object=EMBLEM)) == scenes.confident(alone.index.search(object=EMBLEM)) != []


def test_a_shot_table_and_subtitles_work_as_in_one_process(alone, link, tmp_path):
    (media := tmp_path / "media").mkdir()
    shutil.copy(alone.media / "long.mp4", media)
    (media / "long.vtt").write_text("WEBVTT\n\n00:41.000 --> 00:42.000\nthe kettle\n")
    rows = [f"1 shot1_{k} T00:00:{8 * k:02}:00F25 T00:00:{8 * k + 7:02}:24F25" for k in range(6)]
    (shots := tmp_path / "shots.txt").write_text("\n".join(rows))
    video = "<VideoFile><id>1</id><filename>long.mp4</filename></VideoFile>"
    (collection := tmp_path / "collection.xml").write_text(f"<VideoFileList>{video}</VideoFileList>")
    for name, address in (("one", None), ("many", ADDRESS)):
        index = Index.open(tmp_path / name, create=True, channels=["words", "speech"], options=FEW)
        assert index.add(media, shots=shots, collection=collection, cluster=address).warnings == []
    assert contents(tmp_path / "many") == contents(tmp_path / "one") and any(job.part for _, job in link.jobs())
    assert [hit.shot for hit in index.search(text="kettle")] == ["shot1_5"]


def test_the_segments_of_many_runs_are_merged(alone, link, tmp_path):
    index = alone.new(tmp_path)
    for number in range(5):
        index.add(alone.media / f"{number}.jpg", cluster=ADDRESS)
    assert len(list(tmp_path.glob("segments/scene-vectors-*"))) == 2


def test_a_channel_is_added_and_a_frozen_one_retrained(alone, link, tmp_path):
    Index.open(tmp_path, create=True, channels=["words"], options=FEW | {"words.vocabulary.freeze": 99}).add(
        alone.media
    )
    index = alone.new(tmp_path, **{"words.vocabulary.freeze": 1 << 25})
    assert index.add(alone.media, cluster=ADDRESS).filled == 11
    assert index.add(retrain=True, cluster=ADDRESS).files == 11
    assert contents(tmp_path) == contents(alone.index.folder) and codebooks(index) == codebooks(alone.index)


def test_a_store_that_needs_all_its_segments_has_workers_take_turns(alone, link, tmp_path, monkeypatch):
    monkeypatch.setattr(SceneStore, "shared_segments", lambda *_: None)
    monkeypatch.setattr(SceneStore, "training_size", Store.training_size)
    seen, add = [], SceneStore.add

    def counting(self, storage, documents, features):
        seen.append((sum(one.facts["rows"] for one in storage.segments("vectors")), len(documents)))
        add(self, storage, documents, features)

    monkeypatch.setattr(SceneStore, "add", counting)
    index = alone.new(tmp_path)
    index.add(alone.media, cluster=ADDRESS)
    assert [before for before, _ in seen] == np.cumsum([0, *(added for _, added in seen[:-1])]).tolist()
    assert_same(index, alone)


def test_a_borrower_changes_nothing_until_it_is_adopted(alone, tmp_path):
    folder = shutil.copytree(alone.index.folder, tmp_path / "index")
    with writing(folder) as writer:
        staging = StagingArea(writer)
        lease, late = staging.lend(["words"]), staging.lend(["words"])
        zombie = StagedWriter(lease)
        storage = zombie.storage("words")
        storage.drop(storage.segments("postings"))
        own = storage.add("postings", {"documents": np.zeros((1, 3))})
        writer.commit()
        assert own.path.exists()
        staging.close()
        for act in (lambda: storage.add("postings", {}), lambda: StagedWriter(late)):
            with pytest.raises(StoreError, match="can't write"):
                act()
        zombie.close()
    assert_same(Index.open(folder, device="cpu"), alone)


def test_a_worker_that_lacks_something_says_what(alone, link, tmp_path, monkeypatch):
    index, photo = alone.new(tmp_path / "index"), alone.media / "1.jpg"
    with monkeypatch.context() as patch:
        patch.setattr("insearch.cluster.worker.is_as_listed", lambda _: False)
        with pytest.raises(ClusterError, match=r"can't read .*1\.jpg.* needs the media"):
            index.add(photo, cluster=ADDRESS)
    link.fate = lambda *_: shutil.rmtree(index.folder / "incoming", ignore_errors=True)
    with pytest.raises(ClusterError, match=r"on node\d can't start: .* needs the index's folder"):
        index.add(photo, cluster=ADDRESS)
    link.fate = lambda *_: monkeypatch.setattr(SceneChannel, "load", lambda _: {"backbone": "another"})
    with pytest.raises(ModelError, match=r"on node\d can't start: .* can't be mixed with another"):
        index.add(photo, cluster=ADDRESS)


def test_what_a_cluster_cannot_do_is_refused(alone, link, tmp_path, monkeypatch):
    index = alone.new(tmp_path)
    with pytest.raises(InputError, match="frames is in memory"):
        index.add(Decoded("frames", EMBLEM), cluster=ADDRESS)
    assert index.add(alone.media / "1.jpg", only_under=[tmp_path], cluster=ADDRESS).files == 0
    for address in ("head", "ray://head:10001", "head:99999", 7, ""):
        with pytest.raises(InputError, match="HOST:PORT"):
            index.add(alone.media, cluster=address)
    with pytest.raises(ClusterError, match="offers a GPU"):
        Index.open(tmp_path, device="cuda", cluster=ADDRESS).add(alone.media)
    monkeypatch.setattr("insearch.cluster.has_ray", lambda: False)
    with pytest.raises(InputError, match="install the extra `cluster`"):
        Index.open(tmp_path / "new", create=True, cluster="auto")
    assert not (tmp_path / "new").exists()


def test_each_gpu_gets_a_worker_and_its_share_of_the_cores():
    nodes = [Node("a", "head", 0, 0), Node("b", "plain", 8, 0), Node("c", "gpus", 16, 2)]
    assert [(slot.node.id, *slot[1:]) for slot in slots(nodes, "auto")] == [("c", 8, 0), ("c", 8, 1)]
    assert [(slot.node.id, *slot[1:]) for slot in slots(nodes, "cpu")] == [("b", 8, None), ("c", 16, None)]


def test_the_command_uses_all_gpus_without_ray(alone, link, tmp_path, monkeypatch):
    monkeypatch.setattr("insearch.cluster.has_ray", lambda: False)
    monkeypatch.setattr("insearch.cluster.count_gpus", lambda: 2)
    monkeypatch.setattr("insearch.indexing.batches.count_gpus", lambda: 0)
    link.present = [Node("a", "gpus", 2, 2)]
    command = ["index", str(alone.media / "1.jpg"), str(alone.media / "2.jpg"), "--channels", "words", "--index"]
    assert CliRunner().invoke(app, [*command, str(tmp_path)]).exit_code == 0
    assert len({actor for actor, job in link.jobs() if type(job) is Job}) == 2
    assert cluster.cluster_for_gpus("cpu") is None


def test_shards_rank_as_one_machine_through_losses_and_commits(alone, link, tmp_path):
    here = alone.new(tmp_path / "index")
    here.add([alone.media / f"{k}.jpg" for k in range(8)], cluster=ADDRESS)
    with sqlite3.connect(here.folder / "insearch.sqlite") as db:
        assert db.execute("SELECT count(*) FROM segments WHERE kind = 'postings'").fetchone()[0] >= 2
    spread = Index.open(here.folder, device="cpu", cluster=ADDRESS)

    def check():
        link.calls.clear()
        for query in ({"object": EMBLEM}, {"place": alone.media / "3.jpg", "right": ["4.jpg"], "wrong": ["0.jpg"]}):
            assert spread.search(**query) == here.search(**query)
        return {actor for actor, method, _ in link.calls if method == "ask"}

    check()
    for name in ("8.jpg", "9.jpg"):
        here.add(alone.media / name)
    first = check()
    assert len(first) > 1
    first.pop().kill()
    assert len(check()) > 1
    del link.present[1:]
    for actor in link.actors:
        actor.kill()
    here.remove(alone.media / "2.jpg")
    (last,) = check()
    here.add(alone.media / "2.jpg")
    assert check() == {last}
    # Those of the last commit are dropped, which leaves the postings of both channels and the frames' vectors.
    clusters.until(lambda: len(last.target._shards) == 3)


def test_concepts_are_searched_on_shards_alone_and_beside_examples(alone, link, tmp_path):
    spread = Index.open(shutil.copytree(alone.index.folder, tmp_path / "index"), device="cpu", cluster=ADDRESS)
    spread.concepts.train({"emblem": {"2.jpg": 1, "5.jpg": 1, "0.jpg": 0}})
    here = Index.open(spread.folder, device="cpu")
    link.calls.clear()
    assert spread.search(concept="emblem") == here.search(concept="emblem") != []
    assert "ask" in [method for _, method, _ in link.calls]
    link.calls.clear()
    both = {"concept": "emblem", "object": EMBLEM, "right": ["8.jpg"]}
    assert spread.search(**both) == here.search(**both) != []
    assert "ask" in [method for _, method, _ in link.calls]
