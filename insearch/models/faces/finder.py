"""Finding every face in a picture, whatever its size and way up, with landmarks good enough to recognise it by.

1. Two passes propose faces: one over the picture, and one over a small, padded copy, for faces that fill it.
2. Each proposal is cut out upright and detected again. That look costs a fiftieth of an embedding and throws out what
   isn't a face, so the first passes may accept very faint proposals.
3. What remains is looked at once more, as it is and mirrored. The mean of the two gives its landmarks.
4. A face on its side or upside down still makes a faint proposal. Doubtful proposals are therefore looked at in the
   three other ways up. Where one is plainly a face, the whole picture is turned that way and searched again.
"""

import collections
from typing import NamedTuple

import numpy as np

from insearch.models.faces.alignment import as_complex, as_points, is_profile, similarity
from insearch.models.faces.detection import Detector, Faces, Sightings
from insearch.models.pictures import Pictures, canvas, cut_outs, gpu_of, resized, rotated
from insearch.native.device_array import AnyArray

SMALL_PICTURE = 400
"""A picture of up to this many pixels a side is enlarged for the first pass, which then sees smaller faces."""
OVERVIEW_SIDE, OVERVIEW_MARGIN = 128, 32
"""The longer side of the small copy and the padding round it, in pixels."""
LEAST_IN_OVERVIEW = 24
"""Faces with a smaller side in the small copy, in pixels, are left to the pass at full size."""
FAINTEST, MOST_FAINTEST = 0.05, 8
"""A picture may have this many proposals with a score between this one and the detector's `faint`."""
LENIENCE = 0.8
"""False detections are seldom large, so a face that fills a close look needs only this share of the `likely` score."""
MOST_TURNED = 6
"""The most proposals of a picture that are looked at in the other ways up."""
CLEARLY = 0.02
"""The least difference between two scores of one face that isn't noise."""
LEANING = np.radians(8)
OVERTURN = 1.6
"""YuNet's landmarks understate a frontal face's tilt, so past LEANING it is turned back by this multiple of it."""
LOOK_BATCH, GPU_LOOK_BATCH = 16, 1024
"""How many cut-outs are made and looked at together, on the CPU and on a GPU."""


class Look(NamedTuple):
    """The sides of a cut-out and of the face in it, in pixels, and whether it is mirrored."""

    side: int
    face: int
    mirrored: bool = False


QUICK, GLANCE = Look(64, 40), Look(96, 56)
"""The looks at a turned proposal and at an upright one."""
CLOSE, LARGE_FACE = Look(160, 96), 64
"""Faces of this many pixels get a close look, which gives a profile far better landmarks. Smaller ones lose by it."""


def find_faces(detector: Detector, pixels: np.ndarray, min_side: float, enlarge: bool = True) -> Faces:
    """The faces of `min_side` pixels or more in uint8 RGB `pixels`, best first."""
    return find_faces_in_each(detector, [pixels], min_side, enlarge)[0]


def find_faces_in_each(detector: Detector, pictures: Pictures, min_side: float, enlarge: bool = True) -> list[Faces]:
    """The pictures share each pass of the network. `enlarge` is needless where faces are known to fill them."""
    proposals = _proposals(detector, pictures, min_side, enlarge)
    upright, scores = _examined(detector, pictures, proposals)
    found = upright.split(len(pictures))
    for number, quarters in _ways_up(detector, pictures, proposals, scores):
        turned = [rotated(pictures[number], quarters)]
        faces = _examined(detector, turned, _proposals(detector, turned, min_side, enlarge))[0].faces
        found[number] = Faces.join([found[number], _turned_back(faces, pictures[number], quarters)]).distinct()
    return found


def _proposals(detector: Detector, pictures: Pictures, min_side: float, enlarge: bool) -> Sightings:
    """The places that may show a face, each once, by picture and then best first."""
    sides = np.array([max(pixels.shape[:2]) for pixels in pictures])
    enlargements = np.where(enlarge & (sides <= SMALL_PICTURE), detector.enlargement, 1)
    shrinkages = OVERVIEW_SIDE / sides
    large = _pass(detector, pictures, shrinkages, OVERVIEW_MARGIN)
    large = large.take(large.faces.sides * shrinkages[large.pictures] >= LEAST_IN_OVERVIEW)
    seen = Sightings.join([_pass(detector, pictures, enlargements, 0), large])
    seen = seen.take(seen.faces.sides >= min_side).distinct()
    faintest = seen.faces.scores < detector.faint
    return Sightings.join([seen.take(~faintest), seen.take(faintest).first(MOST_FAINTEST)]).ordered()


def _pass(detector: Detector, pictures: Pictures, factors: np.ndarray, margin: int) -> Sightings:
    """What the detector sees in the pictures when they are resized and padded, in their own pixels."""
    by_size, found = collections.defaultdict(list), []
    by_canvas: dict[tuple[int, ...], dict[int, AnyArray]] = collections.defaultdict(dict)
    for number, pixels in enumerate(pictures):
        by_size[pixels.shape[1::-1]].append(number)
    scales = np.empty((len(pictures), 1, 2))
    for size, numbers in by_size.items():
        factor, batch = factors[numbers[0]], [pictures[number] for number in numbers]
        new_size = [max(round(side * factor), 1) for side in size]
        if factor != 1:
            batch = resized(batch, new_size, "area" if factor < 1 else "linear")
        scales[numbers] = np.divide(size, new_size)
        by_canvas[canvas(new_size, margin, detector.strides[-1])].update(zip(numbers, batch, strict=True))
    for together in by_canvas.values():
        places, faces = detector.sightings(list(together.values()), FAINTEST, margin)
        rows = np.array(list(together))[places]
        found.append(Sightings(rows, faces.moved(scales[rows], -margin * scales[rows])))
    return Sightings.join(found)


def _examined(detector: Detector, pictures: Pictures, proposals: Sightings) -> tuple[Sightings, np.ndarray]:
    """The faces among the proposals, ordered, and every proposal's score at a roughly upright glance."""
    glanced, first = _glances(detector, pictures, proposals), proposals.faces.scores
    # A plain proposal stands: a dim or colourless profile may score less when it is shrunk for a glance.
    scores = np.maximum(glanced.faces.scores, first * (first >= detector.plain))
    seen = Sightings(glanced.pictures, glanced.faces._replace(scores=scores))
    seen = seen.take((first >= detector.faint) | (scores >= detector.plain)).distinct()
    large = seen.faces.sides >= LARGE_FACE
    parts = [_refined(detector, pictures, seen.take(rows), look) for rows, look in ((large, CLOSE), (~large, GLANCE))]
    seen = Sightings.join(parts)
    faces, sizes = seen.faces, np.array([pixels.shape[1::-1] for pixels in pictures]).reshape(-1, 2)[seen.pictures]
    inside = ((faces.centres >= 0) & (faces.centres < sizes)).all(axis=1)
    likely = faces.scores >= detector.likely * np.where(faces.sides < CLOSE.face, 1, LENIENCE)
    return seen.take(inside & likely).ordered(), glanced.faces.scores


def _refined(detector: Detector, pictures: Pictures, seen: Sightings, look: Look) -> Sightings:
    """With the mean landmarks of a look and its mirror image, and their mean score if that is higher."""
    one, other = (
        _look(detector, pictures, seen, _angles(seen), way).faces for way in (look, look._replace(mirrored=True))
    )
    scores = np.maximum((one.scores + other.scores) / 2, seen.faces.scores)
    return Sightings(seen.pictures, Faces(seen.faces.boxes, (one.landmarks + other.landmarks) / 2, scores))


def _glances(detector: Detector, pictures: Pictures, proposals: Sightings) -> Sightings:
    """A glance at each proposal. One that leans gets a second, which counts unless it scores clearly less."""
    seen = _look(detector, pictures, proposals, _angles(proposals), GLANCE)
    rows = np.flatnonzero((seen.faces.scores > 0) & (np.abs(_angles(seen)) > LEANING))
    leaning = seen.take(rows)
    angles = _angles(leaning) * np.where(is_profile(leaning.faces.landmarks), 1, OVERTURN)
    again = _look(detector, pictures, leaning, angles, GLANCE).faces
    better = again.scores > leaning.faces.scores - CLEARLY
    for column, values in zip(seen.faces, again, strict=True):
        column[rows[better]] = values[better]
    return seen


def _ways_up(
    detector: Detector, pictures: Pictures, proposals: Sightings, upright: np.ndarray
) -> list[tuple[int, int]]:
    """The pictures that show a turned face, each with the anticlockwise quarter turns that set it upright."""
    doubtful = np.flatnonzero((proposals.ranks() < MOST_TURNED) & (upright < detector.plain + 2 * CLEARLY))
    rows, quarters = doubtful.repeat(3), np.tile([1, 2, 3], len(doubtful))
    seen = _look(detector, pictures, proposals.take(rows), quarters * np.pi / 2, QUICK)
    turned = seen.faces.scores >= np.maximum(detector.plain - CLEARLY, upright[rows] + CLEARLY)
    return sorted(set(zip(seen.pictures[turned].tolist(), quarters[turned].tolist(), strict=True)))


def _turned_back(faces: Faces, pixels: np.ndarray, quarters: int) -> Faces:
    """Faces that were found in `np.rot90(pixels, quarters)`, where they lie in `pixels`."""
    (height, width, _), turn = pixels.shape, 1j**quarters
    origin = (0, width - 1, complex(width - 1, height - 1), (height - 1) * 1j)[quarters]
    corners = as_points(as_complex(faces.boxes.reshape(-1, 2, 2)) * turn + origin)
    landmarks = as_points(as_complex(faces.landmarks) * turn + origin)
    return Faces(np.sort(corners, axis=1).reshape(-1, 4), landmarks, faces.scores)


def _angles(seen: Sightings) -> np.ndarray:
    return np.angle(similarity(seen.faces.landmarks)[0])


def _look(detector: Detector, pictures: Pictures, proposals: Sightings, angles: np.ndarray, look: Look) -> Sightings:
    """Each proposal as the detector sees it in a cut-out that undoes its angle. One not seen there has a score of 0."""
    if not len(angles):
        return proposals
    scales = np.exp(1j * angles) * proposals.faces.sides / look.face
    shifts = as_complex(proposals.faces.centres) - scales * look.side / 2 * (1 + 1j)
    boxes, landmarks, scores = proposals.faces.boxes.copy(), proposals.faces.landmarks.copy(), np.zeros(len(scales))
    step = GPU_LOOK_BATCH if gpu_of(pictures) else LOOK_BATCH
    for start in range(0, len(scales), step):
        batch = slice(start, start + step)
        cuts = cut_outs(pictures, proposals.pictures[batch], scales[batch], shifts[batch], look.side)
        places, faces = _central(detector, cuts, look)
        rows = start + places
        centres = as_points(as_complex(faces.centres) * scales[rows] + shifts[rows])
        halves = (faces.boxes[:, 2:] - faces.boxes[:, :2]) * abs(scales[rows, None]) / 2
        boxes[rows], scores[rows] = np.hstack([centres - halves, centres + halves]), faces.scores
        landmarks[rows] = as_points(as_complex(faces.landmarks) * scales[rows, None] + shifts[rows, None])
    return Sightings(proposals.pictures, Faces(boxes, landmarks, scores))


def _central(detector: Detector, cuts: Pictures, look: Look) -> Sightings:
    """The face in the middle of each cut-out that has one."""
    seen = detector.sightings(cuts, detector.faint, mirrored=look.mirrored)
    if look.mirrored:
        seen = Sightings(seen.pictures, seen.faces.mirrored(look.side))
    central = np.linalg.norm(seen.faces.centres - look.side / 2, axis=1) < look.face / 2
    return seen.take(central & (seen.faces.sides > look.face / 2)).consensus()
