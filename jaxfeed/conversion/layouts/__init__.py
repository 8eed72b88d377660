"""The ways in which data is laid out in a folder, one file each.

To add one, write a `Layout` (see `base`) and list it here.
"""

from jaxfeed.conversion.layouts import class_folders, described, hub, partitioned, saved, tables

# A file or a convention says outright what the folder is. The first that applies is taken.
DECLARED = [saved.SAVED, hub.CARD, described.DESCRIBED, hub.SHARDS]

# Only the names tell. Exactly one of these must account for every file.
INFERRED = [tables.TABLES, partitioned.PARTITIONED, class_folders.CLASS_FOLDERS]
