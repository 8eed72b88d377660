"""Converting a dataset with a map on it says what that loses."""

import jaxfeed as jf
from tests.conversion.trees import write


def add_size(row):
    return row | {"size": len(row["image"])}


def test_a_map_over_media_or_labels_warns_and_a_transform_keeps_them(store, tmp_path, caplog):
    photos = store(write(tmp_path, "cat/0.png dog/0.png"))
    store(photos.map(add_size), workers=0)
    [warning] = caplog.messages
    assert "'image' as decoded arrays" in warning and "'label' without class names" in warning
    assert "transform=" in warning

    caplog.clear()
    kept = store(photos, transform=add_size, workers=0)
    assert {name: kept.schema[name] for name in photos.schema} == photos.schema
    store(photos.map(lambda row: {"mean": row["image"].mean()}), workers=0)
    store(photos.map(add_size), schema=photos.schema, workers=0)
    assert not caplog.text
    assert kept.schema["image"] == jf.fields.Image()
