"""COCO's instances, and their masks."""
