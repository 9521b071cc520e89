"""Recognises file types by their first bytes, so that a file given by mistake gets a helpful error."""

import re

START_BYTES = 1024  # enough for every signature
EXPORT_COMMAND = "yolo export model=best.pt format=onnx"

_UNPACK = "unpack it, and give what is inside"
_MIX_UP = "check the file's name and the order of the arguments"
_OTHER_MODEL = "give an ONNX file, or a .cfg and its .weights"
_EXPORT_IT = f"opening it could run code, so export it with `{EXPORT_COMMAND}`, and give the .onnx"
_RAW_FILE = "download the raw file, not the page that shows it"
_PLAIN_TEXT = "save it as plain text"
_AFTER_CFG = "give the cfg first, then its weights (train takes them with --weights)"

# The first match wins, so formats that are built on zip come before the plain zip archive.
_SIGNATURES = [
    (re.compile(pattern, re.DOTALL), what, remedy)
    for pattern, what, remedy in (
        (rb"PK\x03\x04.*/data\.pkl|\x80\x02\x8a\x0a\x6c\xfc", "a PyTorch checkpoint", _EXPORT_IT),
        (rb"PK\x03\x04.*\[Content_Types]\.xml|\{\\rtf1", "a word processor's or a spreadsheet's file", _PLAIN_TEXT),
        (rb"PK(\x03\x04|\x05\x06|\x07\x08)", "a zip archive", _UNPACK),
        (rb".{257}ustar(\x00|  \x00)", "a tar archive", _UNPACK),
        (rb"\x1f\x8b\x08", "a gzip archive", _UNPACK),
        (rb"7z\xbc\xaf\x27\x1c", "a 7z archive", _UNPACK),
        (rb"Rar!\x1a\x07", "a RAR archive", _UNPACK),
        (rb"BZh\d1AY&SY|\xfd7zXZ\x00|\x28\xb5\x2f\xfd", "a compressed archive", _UNPACK),
        (rb"\x00{4}[\x01\x02]\x00{3}[\x00-\x09]\x00{3}", "a weights file", _AFTER_CFG),
        (rb"\x08[\x03-\x1f][\x12\x3a]", "an ONNX model", "give it alone as the model, with a name that ends in .onnx"),
        (rb".{4}\x00{4}\{\"", "a safetensors checkpoint", _OTHER_MODEL),
        (rb".\x00{3}TFL3", "a TensorFlow Lite model", _OTHER_MODEL),
        (rb"\x80[\x04\x05]\x95|\x80[\x02\x03][}\]c].{0,80}[q\n]", "a Python pickle", _OTHER_MODEL),
        (rb"\x89HDF\r\n\x1a\n", "an HDF5 file", "if it is Caffe's, import it with `darknetpy convert --to darknetpy`"),
        (rb"%PDF-\d", "a PDF document", "export its pages as PNG, or check the file's name"),
        (rb"(?i)(\xef\xbb\xbf)?\s*(?=<).*<(!doctype html|html|head|body|error><code)\b", "an HTML page", _RAW_FILE),
        (rb"version https://git-lfs", "a Git LFS pointer", "fetch the file with `git lfs pull`"),
        (rb"\x00\x00..ftyp(hei[cxms]|hev[cx]|m[is]f1)", "a HEIC photo", "convert it to JPEG or PNG"),
        (rb"\x00\x00..ftypavi[fs]", "an image", _MIX_UP),
        (rb"\x00\x00..ftyp|\x1a\x45\xdf\xa3|RIFF.{4}AVI ", "a video", _MIX_UP),
        (rb"\xff\xd8\xff|\x89PNG\r\n|GIF8[79]a|RIFF.{4}WEBP|II\*\x00|MM\x00\*|BM.{4}\x00{4}", "an image", _MIX_UP),
    )
]


def misnamed(start: bytes, wanted: str = "") -> str | None:
    """Return "this is X, not `wanted`; do Y" for a file's first START_BYTES, or None if they show no mistake.

    `wanted` includes its article. "an image", "a video" and "a weights file" accept a file of that type.
    """
    if start.startswith((b"\xff\xfe", b"\xfe\xff")):
        return "this is UTF-16 text, not UTF-8; save it as UTF-8"
    for signature, what, remedy in _SIGNATURES:
        if signature.match(start, 0, START_BYTES):
            return None if what == wanted else f"this is {what}{wanted and f', not {wanted}'}; {remedy}"
    return None
