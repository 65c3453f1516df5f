"""YuNet and SFace, against OpenCV's classes and on real portraits."""

import cv2
import footage
import numpy as np
import pytest
from scenes import overlap
from toy_faces import frames

from insearch import Example
from insearch.channels.base import Clause
from insearch.channels.faces.channel import FacesChannel, FacesOptions
from insearch.media.picture import as_picture, read_picture
from insearch.models import graphs
from insearch.models.faces.alignment import TEMPLATE, align, as_points
from insearch.models.faces.loading import SFACE, YUNET, load_face_models
from insearch.models.runtime import Runtime


@pytest.fixture(scope="module")
def folder(shared_data):
    if not (shared_data.parent / "models" / SFACE.name).exists():
        pytest.skip("the face models aren't here")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("INSEARCH_MODELS", str(shared_data.parent / "models"))
        yield shared_data.parent / "models"


@pytest.fixture(scope="module")
def channel(folder):
    return FacesChannel(FacesOptions(), Runtime("cpu"))


@pytest.fixture(scope="module")
def portraits(shared_data):
    """Two pictures of each of three people, 250 pixels square, with the face in the middle."""
    names = [[f"p0{person}.{view}.jpg" for view in (0, 1)] for person in range(3)]
    return [[read_picture(shared_data / "faces" / "examples" / name).pixels for name in pair] for pair in names]


def resized(pixels, factor):
    return cv2.resize(pixels, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)


def cosines(channel, portraits, vectors):
    """To each person's second picture."""
    known = [
        channel.prepare(Clause("person", Example(pair[1], box=(70, 55, 180, 195)).read(1024)))[0] for pair in portraits
    ]
    return vectors @ np.vstack([views.vectors for views in known]).T


@pytest.mark.parametrize("factor", [0.4, 1, 5])
def test_alignment_puts_landmarks_on_the_template(factor):
    pixels = np.zeros((int(200 * factor), int(200 * factor), 3), np.uint8)
    landmarks = as_points(((TEMPLATE - 56 - 56j) * np.exp(0.5j) + 100 + 100j) * factor)
    y, x = np.indices(pixels.shape[:2])
    for point in landmarks:
        pixels[..., 0] |= (255 * np.exp(-((x - point[0]) ** 2 + (y - point[1]) ** 2) / (18 * factor**2))).astype("u1")
    aligned = align(pixels, landmarks)[..., 0].astype(float)
    y, x = np.indices(aligned.shape)
    for point in TEMPLATE:
        weights = aligned * (np.abs(x + 1j * y - point) < 9)
        assert abs((weights * (x + 1j * y)).sum() / weights.sum() - point) < 0.25


def test_detection_and_embedding_agree_with_opencv(folder, portraits, tmp_path):
    models = load_face_models("", Runtime("cpu"))
    pixels = np.hstack([portraits[0][0], portraits[1][0]])
    bgr = np.ascontiguousarray(pixels[..., ::-1])
    wanted = cv2.FaceDetectorYN.create(str(folder / YUNET.name), "", (500, 250), 0.85).detect(bgr)[1]
    faces = models.detector(np.stack([pixels[::-1], pixels]), 0.85)[1].distinct()
    boxes = np.hstack([faces.boxes[:, :2], faces.boxes[:, 2:] - faces.boxes[:, :2]])
    assert len(wanted) >= 2
    np.testing.assert_allclose(
        np.column_stack([boxes, faces.landmarks.reshape(-1, 10), faces.scores]), wanted, atol=0.01
    )

    (tmp_path / "sface.onnx").write_bytes(graphs.clean(graphs.read(folder / SFACE.name), ()).SerializeToString())
    oracle = cv2.FaceRecognizerSF.create(str(tmp_path / "sface.onnx"), "")
    vectors = models.embedder(align(pixels, landmarks) for landmarks in faces.landmarks).vectors
    for vector, face in zip(vectors, wanted, strict=True):
        feature = oracle.feature(oracle.alignCrop(bgr, face))[0]
        assert vector @ feature / np.linalg.norm(feature) > 0.99


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda pixels: pixels[75:185, 80:170], id="tight"),
        pytest.param(lambda pixels: resized(pixels[75:185, 80:170], 9), id="tight and large"),
        pytest.param(lambda pixels: resized(pixels[70:180, 60:190], 6), id="close-up"),
        pytest.param(lambda pixels: np.pad(resized(pixels[40:210, 60:190], 0.25), ((99,), (99,), (0,))), id="small"),
        pytest.param(lambda pixels: pixels[40:210, 60:190] // 5, id="dark"),
        pytest.param(
            lambda pixels: cv2.warpAffine(pixels, cv2.getRotationMatrix2D((125, 125), 30, 1), (250, 250))[
                50:200, 60:190
            ],
            id="leaning",
        ),
    ],
)
def test_awkward_faces_are_stored_and_serve_as_examples(channel, portraits, change):
    pictures = [change(pair[0]) for pair in portraits]
    stored = [seen["vectors"][seen["clarities"].argmax()] for seen in channel.extract(frames(*pictures))]
    given = [channel.prepare(Clause("person", Example(pixels).read(1024)))[0].vectors[0] for pixels in pictures]
    found = cosines(channel, portraits, np.array(stored + given))
    assert found.argmax(axis=1).tolist() == [0, 1, 2] * 2
    assert found.max(axis=1).min() > 0.35


@pytest.mark.parametrize("quarters", [1, 2, 3])
def test_a_turned_scan_gives_the_faces_of_the_upright_one(channel, portraits, quarters):
    scan = np.zeros((300, 520, 3), np.uint8)
    scan[20:190, 30:160] = portraits[0][0][40:210, 60:190]
    scan[200:242, 400:432] = resized(portraits[1][0][40:208, 60:188], 0.25)
    upright, turned = channel.extract(frames(scan, np.rot90(scan, quarters)))
    assert len(upright["boxes"]) == len(turned["boxes"]) == 2
    for vector, box in zip(upright["vectors"], upright["boxes"], strict=True):
        mask = np.zeros(scan.shape[:2], np.uint8)
        cv2.rectangle(mask, *(box.reshape(2, 2) * 520).round().astype(int).tolist(), 1, cv2.FILLED)
        x, y, width, height = cv2.boundingRect(np.rot90(mask, quarters).copy())
        same = (turned["vectors"] @ vector).argmax()
        assert turned["vectors"][same] @ vector > 0.9
        assert overlap(turned["boxes"][same].astype(float) * 520, (x, y, x + width, y + height)) > 0.75


def test_tight_portraits_of_thirty_pixels_are_found(channel, portraits):
    small = [
        cv2.resize(one[50:200, 65:185], (24, 30), interpolation=cv2.INTER_AREA) for two in portraits for one in two
    ]
    pictures = [np.pad(one, ((81,), (116,), (0,)), constant_values=120) for one in small]
    found = cosines(channel, portraits, np.vstack([seen["vectors"] for seen in channel.extract(frames(*pictures))]))
    assert found.argmax(axis=1).tolist() == [0, 0, 1, 1, 2, 2]


def test_a_small_face_in_a_large_photo_is_read_at_its_own_resolution(channel, portraits):
    photo = np.zeros((4000, 6000, 3), np.uint8)
    photo[3000:3250, 5000:5250] = portraits[1][1]
    (views,) = channel.prepare(Clause("person", Example(photo, box=(5070, 3055, 5180, 3195)).read(1024)))
    assert cosines(channel, portraits, views.vectors)[0, 1] > 0.9
    assert overlap(channel.locate(as_picture(photo, 1024))[0], (5080, 3070, 5170, 3190)) > 0.5


def test_a_track_does_not_follow_a_dissolve_to_someone_else(channel, portraits, tmp_path):
    first, second = (portraits[person][0][40:210, 60:190] for person in (0, 2))
    shares = np.clip(np.linspace(-0.3, 1.7, 24), 0, 1)
    path = footage.write(tmp_path / "clip.mp4", [cv2.addWeighted(first, 1 - s, second, s, 0) for s in shares], rate=12)
    (views,) = channel.prepare(Clause("person", Example(path, start=0, end=2).read(1024)))
    found = cosines(channel, portraits, views.vectors)
    assert len(found) >= 3
    assert (found[:, 0] > found[:, 2] - 0.1).all()
