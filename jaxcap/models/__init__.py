"""One short file for each paper. Run folders name these classes, so the names never change."""

from jaxcap.models.adaptive_attention import AdaptiveAttention, SpatialAttention
from jaxcap.models.alignment import Alignment
from jaxcap.models.att2in import Att2all, Att2in
from jaxcap.models.bilingual import Artetxe, Lample
from jaxcap.models.han import HAN
from jaxcap.models.hard_attention import ShowAttendTellHard
from jaxcap.models.neuraltalk import NeuralTalk
from jaxcap.models.rnnsearch import RNNsearch
from jaxcap.models.seq2seq import Seq2Seq
from jaxcap.models.show_and_tell import FC, ShowAndTell
from jaxcap.models.show_attend_tell import ShowAttendTell
from jaxcap.models.transformer import Transformer, TransformerTranslator
from jaxcap.models.updown import UpDown

__all__ = [
    "FC", "HAN", "AdaptiveAttention", "Alignment", "Artetxe", "Att2all", "Att2in", "Lample", "NeuralTalk",
    "RNNsearch", "Seq2Seq", "ShowAndTell", "ShowAttendTell", "ShowAttendTellHard", "SpatialAttention",
    "Transformer", "TransformerTranslator", "UpDown",
]  # fmt: skip
