"""One short file for each paper. Run folders name these classes, so the names never change."""

from jaxcap.models.att2in import Att2all, Att2in
from jaxcap.models.fc import FC
from jaxcap.models.show_attend_tell import ShowAttendTell

__all__ = ["FC", "Att2all", "Att2in", "ShowAttendTell"]
