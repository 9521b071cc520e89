import bz2
import gzip
import io
import lzma
import pickle
import struct
import tarfile
import zipfile
from random import Random

import pytest
from PIL import Image

from darknetpy.errors import DarknetError
from darknetpy.formats.cfg import read_cfg
from darknetpy.formats.signatures import misnamed
from darknetpy.formats.weights import open_weights

WEIGHTS = struct.pack("<3iq", 0, 2, 5, 0)


def zipped(member):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(member, "text")
    return buffer.getvalue()


def image(kind):
    Image.new("RGB", (4, 4)).save(buffer := io.BytesIO(), kind)
    return buffer.getvalue()


MISTAKES = [
    (zipped("train/a.txt"), "a zip archive.*unpack it"),
    (tarfile.TarInfo("a.txt").tobuf(), "a tar archive.*unpack it"),
    (tarfile.TarInfo("a.txt").tobuf(tarfile.GNU_FORMAT), "a tar archive.*unpack it"),
    *((module.compress(b"text"), "archive.*unpack it") for module in (gzip, bz2, lzma)),
    (b"7z\xbc\xaf\x27\x1c\0\4", "7z archive.*unpack it"),
    (b"Rar!\x1a\x07\1\0", "RAR archive.*unpack it"),
    (zipped("best/data.pkl"), "PyTorch checkpoint.*yolo export"),
    (pickle.dumps(0x1950A86A20F9469CFC6C, 2), "PyTorch checkpoint"),
    *((pickle.dumps({"a": 1}, protocol), "pickle") for protocol in (2, 4)),
    (zipped("[Content_Types].xml"), "save it as plain text"),
    (b"\x08\x0a\x12\x07pytorch", "ONNX model"),
    (struct.pack("<q", 96) + b'{"conv.weight"', "safetensors"),
    (b"\x89HDF\r\n\x1a\n", "HDF5"),
    (b"%PDF-1.7", "PDF"),
    (b"\xef\xbb\xbf\n\n<!-- a note -->\n<HTML lang=en>", "HTML page.*download"),
    (b'<?xml version="1.0"?>\n<Error><Code>AccessDenied</Code>', "HTML page.*download"),
    (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    (b"\0\0\0\x18ftypheic", "HEIC.*convert it to JPEG"),
    (b"\0\0\0\x20ftypisom", "a video"),
    *((image(kind), "an image") for kind in ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF")),
    ("[net]".encode("utf-16"), "UTF-16.*save it as UTF-8"),
]


@pytest.mark.parametrize("read", [read_cfg, open_weights])
def test_a_file_given_by_mistake_is_named_for_what_it_is(read, tmp_path):
    for content, message in MISTAKES:
        (tmp_path / "given").write_bytes(content)
        with pytest.raises(DarknetError, match=f"given: this is .*{message}"):
            read(tmp_path / "given")


def test_what_a_file_is_comes_before_its_size(tmp_path):
    (tmp_path / "net.cfg").write_bytes(WEIGHTS + bytes(2**21))
    with pytest.raises(DarknetError, match="a weights file, not a cfg file; give the cfg first"):
        read_cfg(tmp_path / "net.cfg")


def test_the_right_kind_of_file_is_no_mistake():
    assert misnamed(image("PNG"), "an image") is None
    for text in ("BMW\nAudi\n", "PK\n", "RIFF\n", "<unk>\nhead\n", "<?xml?><annotation><name>head</name>", ""):
        assert misnamed(text.encode()) is None
    rng = Random(0)
    for _ in range(300):
        of_2015 = struct.pack("<3fi", rng.randint(1, 99) / 10 ** rng.randint(2, 7), 0.9, 0.0005, 0)
        assert misnamed(rng.choice([WEIGHTS, of_2015]) + rng.randbytes(1000), "a weights file") is None
