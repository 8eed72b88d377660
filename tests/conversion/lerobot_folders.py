"""Folders with the files, names and columns that the `lerobot` package writes."""

import json

import numpy as np
import pyarrow
import pyarrow.parquet

from tests.media import films

FPS, TASKS = 30, ["pick the cube", "open the drawer"]
CAMERAS = {
    "observation.images.top": 0,
    "observation.images.wrist": 2000,
}  # the first frame's number
_INDICES = ("frame_index", "episode_index", "index", "task_index")


def _table(episode, first, length):
    index = np.arange(first, first + length)
    state = np.stack([np.sin(index / 5), np.cos(index / 5)], axis=1).astype("float32")
    pairs = pyarrow.list_(pyarrow.float32(), 2)
    return pyarrow.table(
        {
            "observation.state": pyarrow.array(list(state), pairs),
            "action": pyarrow.array(list(state[:, ::-1]), pairs),
            "timestamp": (np.arange(length) / FPS).astype("float32"),
            "frame_index": np.arange(length),
            "episode_index": np.full(length, episode),
            "index": index,
            "task_index": np.full(length, episode % 2),
        }
    )


def _write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, pyarrow.Table):
        pyarrow.parquet.write_table(content, path)
    elif isinstance(content, list):
        path.write_text("".join(json.dumps(row) + "\n" for row in content))
    else:
        path.write_text(json.dumps(content))


def write(root, version, lengths, codec="libsvtav1", **info):
    """Frame `i` of the dataset shows `i`, plus its camera's number. A v3 file holds 3 episodes."""
    firsts, is_v3 = np.cumsum([0, *lengths]).tolist(), version.startswith("v3")
    features = {
        name: {"dtype": "float32", "shape": [2]} for name in ("observation.state", "action")
    }
    features |= {name: {"dtype": "video", "shape": [64, 96, 3], "info": {}} for name in CAMERAS}
    features |= {"timestamp": {"dtype": "float32", "shape": [1]}}
    features |= {name: {"dtype": "int64", "shape": [1]} for name in _INDICES}
    chunk = "chunk-{chunk_index:03d}/file-{file_index:03d}"
    paths = {
        "data_path": f"data/{chunk}.parquet",
        "video_path": f"videos/{{video_key}}/{chunk}.mp4",
    }
    if not is_v3:
        chunk, name = "chunk-{episode_chunk:03d}", "episode_{episode_index:06d}"
        paths["data_path"] = f"data/{chunk}/{name}.parquet"
        paths["video_path"] = f"videos/{chunk}/{{video_key}}/{name}.mp4"
    about = {"codebase_version": version, "fps": FPS, "chunks_size": 2, "features": features}
    _write(
        root / "meta/info.json", about | paths | {"splits": {"train": f"0:{len(lengths)}"}} | info
    )
    (root / "README.md").write_text(
        "---\nconfigs:\n- config_name: default\n  data_files: data/*/*.parquet\n---\n"
    )

    episodes, tables, parts = [], {}, {}
    for number, length in enumerate(lengths):
        place = {"episode_chunk": number // 2, "episode_index": number}
        place |= {"chunk_index": 0, "file_index": number // 3}
        episode = {"episode_index": number, "tasks": [TASKS[number % 2]], "length": length}
        table = _table(number, firsts[number], length)
        tables.setdefault(paths["data_path"].format(**place), []).append(table)
        before = firsts[number] - firsts[number // 3 * 3]
        for camera, offset in CAMERAS.items():
            path = root / paths["video_path"].format(video_key=camera, **place)
            own = path.with_suffix(f".{number}.mp4") if is_v3 else path
            films.write(own, length, codec, first=firsts[number] + offset, g="2", crf="30")
            if is_v3:
                parts.setdefault(path, []).append(own)
                episode[f"videos/{camera}/from_timestamp"] = before / FPS
                episode[f"videos/{camera}/to_timestamp"] = (before + length) / FPS
        for prefix in ("data", *(f"videos/{camera}" for camera in CAMERAS)) if is_v3 else ():
            episode |= {f"{prefix}/chunk_index": 0, f"{prefix}/file_index": number // 3}
        episodes.append(episode)

    for path, own in parts.items():
        films.joined(own, path)
        for part in own:
            part.unlink()
    for name, own in tables.items():
        _write(root / name, pyarrow.concat_tables(own))
    tasks = [{"task_index": number, "task": task} for number, task in enumerate(TASKS)]
    if is_v3:
        _write(
            root / "meta/episodes/chunk-000/file-000.parquet", pyarrow.Table.from_pylist(episodes)
        )
        _write(root / "meta/tasks.parquet", pyarrow.Table.from_pylist(tasks))
        _write(root / "meta/stats.json", {})
    else:
        _write(root / "meta/episodes.jsonl", episodes)
        _write(root / "meta/tasks.jsonl", tasks)
        _write(root / "meta/episodes_stats.jsonl", [{"episode_index": 0, "stats": {}}])
    return root
