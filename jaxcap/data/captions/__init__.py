"""Captioned photographs, from the layouts that people already have."""

from jaxcap.data.captions.coco import coco_image_id, read_image_info
from jaxcap.data.captions.layouts import read_captions
from jaxcap.data.captions.records import CaptionedImage, CaptionSet

__all__ = ["CaptionSet", "CaptionedImage", "coco_image_id", "read_captions", "read_image_info"]
