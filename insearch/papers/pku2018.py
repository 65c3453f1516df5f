"""Peng et al., "PKU_ICST at TRECVID 2018: Instance Search Task", and its seven runs."""

from insearch.channels.speech.channel import SpeechChannel
from insearch.papers.bags import CosineChannel
from insearch.papers.pku_faces import PersonChannel
from insearch.papers.pku_fusion import Fusion
from insearch.papers.pku_places import PlaceChannel

CHANNELS = {
    "words": CosineChannel,
    "vgg": PlaceChannel,
    "googlenet": PlaceChannel,
    "faces": PersonChannel,
    "speech": SpeechChannel,
}
OPTIONS = {"vgg.model": "timm/resnet50.a1_in1k", "googlenet.model": "facebook/dinov2-small"}
"""The stand-ins for the paper's networks, which were trained on Places365."""

__all__ = ["CHANNELS", "OPTIONS", "Fusion"]
