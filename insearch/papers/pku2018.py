"""Peng et al., "PKU_ICST at TRECVID 2018: Instance Search Task", and its seven runs.

The paper's sections, and where this differs or had to choose:
- 2.1.1 (`local.py`, `bags.py`): all the examples make one bag, with the 2013 paper's 3:1 for the target. The paper
  names no idf. Ours weighs only the query, so a shot's length stays the same as the collection grows.
- 2.1.2 (`pku_places.py`, `head.py`): the paper has all its places as classes. A query knows only its own, so the other
  class is a sample of the stored vectors. With ResNet-18 in place of DINOv2, `soap` scores about 0.70.
- 2.2.1 (`srcnn.py`): only a face smaller than the recogniser's input is enlarged, by bicubic if SRCNN is untrained.
- 2.2.2 (`pku_faces.py`): in a small collection most of the best 100 shots don't show the person, so a face is trained
  on only if its cosine to the examples is high enough. The SVM makes PerSim a near yes or no, which a sum needs.
- Equations 2 to 5 (`pku_fusion.py`): a negative similarity counts as just above zero, since a bonus would lower it.
  Without the networks, the bags are scaled up to count beside PerSim. A query of one kind skips equations 5 to 8.
- Equation 6 as printed adds constants, which would change no ranking. We take them as weights, within a file.
- 2.4: the graph is symmetric, over the vectors before fine-tuning. A shot takes the mean of its keyframes.
- 3: the right shots' stored features are the expanded query, and each channel takes the mean of its two cosines.
Of the options' defaults, the paper gives the six pairs, `dnn`, `outlier_margin`, `fine_tune` and `svm`.
"""

from insearch.channels.speech.channel import SpeechChannel
from insearch.papers.bags import CosineChannel
from insearch.papers.pku_faces import PersonChannel
from insearch.papers.pku_fusion import Pku2018Fusion
from insearch.papers.pku_places import PlaceChannel

CHANNELS = {
    "words": CosineChannel,
    "vgg": PlaceChannel,
    "googlenet": PlaceChannel,
    "faces": PersonChannel,
    "speech": SpeechChannel,
}
FUSION = Pku2018Fusion
OPTIONS = {"vgg.model": "timm/resnet50.a1_in1k", "googlenet.model": "facebook/dinov2-small"}
"""The stand-ins for the paper's networks, which were trained on Places365."""
