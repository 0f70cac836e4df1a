import functools
import gzip
import hashlib
import http.server
import io
import shutil
import struct
import tarfile
import threading

from common import data
from common.options import InputError

import numpy as np
import pytest

RNG = np.random.default_rng(0)
IMAGES, LABELS = RNG.integers(256, size=(6, 28, 28), dtype=np.uint8), np.uint8([3, 1, 4, 1, 5, 9])
FILES = data.SOURCES["mnist"].files


@pytest.fixture
def official(tmp_path):
    """Four images to train on and two to test, in MNIST's format."""
    folder = tmp_path / "official files"
    folder.mkdir()
    for file, array in zip(FILES, [IMAGES[:4], LABELS[:4], IMAGES[4:], LABELS[4:]], strict=True):
        header = struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape)
        (folder / file).write_bytes(gzip.compress(header + array.tobytes()))
    return folder


@pytest.fixture
def server(official, tmp_path, monkeypatch):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=official)
    server = http.server.HTTPServer(("127.0.0.1", 0), handler)
    hashes = [hashlib.sha256((official / file).read_bytes()).hexdigest() for file in FILES]
    source = data.Source(f"http://127.0.0.1:{server.server_port}/", FILES, hashes)
    monkeypatch.setitem(data.SOURCES, "mnist", source)
    monkeypatch.setattr(data.pooch, "os_cache", lambda _: tmp_path / "cache")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    stop(server)


def stop(server):
    server.shutdown()
    server.server_close()


def cut_off(path):
    path.write_bytes(path.read_bytes()[:-100])


def assert_whole(splits):
    np.testing.assert_array_equal(np.concatenate([s.images for s in splits]), IMAGES[..., None])
    assert [split.labels.tolist() for split in splits] == [[3, 1, 4, 1], [5, 9]]


def test_downloads_once(server):
    assert_whole(data.load("mnist"))
    stop(server)
    assert_whole(data.load("mnist"))


def test_offline(server):
    stop(server)
    with pytest.raises(InputError, match=r"(?s)Cannot download mnist.*--data-dir"):
        data.load("mnist")


def test_a_cut_off_download_fails_its_checksum(server, official):
    cut_off(official / FILES[0])
    with pytest.raises(InputError, match=r"(?s)SHA256.*Try again"):
        data.load("mnist")


@pytest.mark.parametrize("packed", [True, False])
def test_folder(official, packed):
    path = official / FILES[0]
    if not packed:
        path.with_suffix("").write_bytes(gzip.decompress(path.read_bytes()))
        path.unlink()
        path = path.with_suffix("")
    assert_whole(data.load("fashion-mnist", official))
    cut_off(path)
    with pytest.raises(InputError, match=f"{path.name} is cut off"):
        data.load("fashion-mnist", official)
    path.unlink()
    with pytest.raises(InputError, match="No such file"):
        data.load("fashion-mnist", official)


@pytest.mark.parametrize(
    "spelling",
    [
        "{split}-{kind}.idx{axes}-ubyte",
        "{split}-{kind}.idx{axes}-ubyte.gz",
        "{split}_{kind}_idx{axes}_ubyte",
        "{split}-{kind}-idx{axes}-ubyte/{split}-{kind}.idx{axes}-ubyte",
        "MNIST/raw/{split}-{kind}-idx{axes}-ubyte",
        "{word}-{kind}-idx{axes}-UBYTE.GZ",
        "{word}-{kind}.idx",
    ],
)
def test_usual_spellings(official, tmp_path, spelling):
    for file in FILES:
        split, kind, idx, _ = file.split("-")
        word = {"train": "Train", "t10k": "Test"}[split]
        path = tmp_path / "own" / spelling.format(split=split, word=word, kind=kind, axes=idx[-1])
        path.parent.mkdir(parents=True, exist_ok=True)
        packed = (official / file).read_bytes()
        path.write_bytes(packed if path.suffix.lower() == ".gz" else gzip.decompress(packed))
        path.with_name(f"._{path.name}").write_bytes(b"What macOS puts beside a file.")
    assert_whole(data.load("mnist", tmp_path / "own"))


def test_two_sets_in_one_folder_are_not_guessed_between(official, tmp_path):
    shutil.copytree(official, tmp_path / "other files")
    with pytest.raises(InputError, match=r"several sets.*official files.*other files"):
        data.load("mnist", tmp_path)


def test_cifar(tmp_path):
    names = [f"data_batch_{n}" for n in range(1, 6)] + ["test_batch"]
    planes, path = (
        RNG.integers(256, size=(6, 3, 32, 32), dtype=np.uint8),
        tmp_path / "cifar-10-binary.tar.gz",
    )
    with tarfile.open(path, "w:gz") as archive:
        for name, label, image in zip(names, LABELS, planes, strict=True):
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}.bin")
            member.size = 3073
            archive.addfile(member, io.BytesIO(bytes([label]) + image.tobytes()))
    with tarfile.open(path) as archive:
        archive.extractall(tmp_path / "unpacked", filter="data")
    for folder in (tmp_path, tmp_path / "unpacked"):
        train, test = data.load("cifar-10", folder)
        assert (train.labels.tolist(), test.labels.tolist()) == ([3, 1, 4, 1, 5], [9])
        assert train.images[2, 7, 20].tolist() == planes[2, :, 7, 20].tolist()
    path.write_bytes(path.read_bytes()[:9000])
    with pytest.raises(InputError, match="whole copies"):
        data.load("cifar-10", tmp_path)
