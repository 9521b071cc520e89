"""No message shows the password of an address."""

import logging
import traceback
from pathlib import Path, PureWindowsPath

import pytest

import darknetpy
from darknetpy.errors import log
from darknetpy.redaction import redact

ADDRESS = "rtsp://me:secret@127.0.0.1:9/live"


@pytest.mark.parametrize(
    "address",
    [
        ADDRESS,
        "http://secret@cam",
        "http://me:se/cret@cam",
        "http://me:s@secret/x@cam",
        "ftp://me:my secret@cam/x",
        "http://me:it's-secret@cam",
        "http://cam/?pw=a@secret",
        "rtsp://cam/user=me_password=secret",
        "rtmp://cam/secret",
        "srt://cam?passphrase=secret",
        "http://me:secret...",
        "https://me:secret@host/a.weights?key=secret",
        "me:secret@proxy:3128",
    ],
)
def test_a_password_is_hidden_in_any_form_and_the_rest_of_the_message_stays(address):
    for form in (address, repr(address), Path(address), PureWindowsPath(address)):
        text = redact(f"cannot open {form}: check it")
        assert "cret" not in text and text.startswith("cannot open ") and text.endswith(": check it")
        assert redact(text) == text


@pytest.mark.parametrize(
    "text",
    [
        "net.cfg:12: see train.json:images[3]",
        r"C:\photos\me@2x.png and C:/photos/me@2x.png and cam_10:30@2x.png",
        "mAP@0.5: 0.4, mAP@0.5:0.95 0.2",
        "an address must start with one of http://, rtsp://",
        "rtsp://cam:554: cannot write /home/a@b",
        "download\n  https://example.com/files/yolov3-tiny.weights\nand save it",
    ],
)
def test_other_text_is_unchanged(text):
    assert redact(text) == text


@pytest.mark.parametrize(
    "line",
    [
        "{}",
        "models {}",
        "info {}",
        "info lenet5 {}",
        "bench lenet5 --threads {}",
        "train {}",
        "train a.data a.cfg {}",
        "check lenet5 {} --json -",
        "check lenet5 a.data --json -",
        "convert yolov2-tiny --layers 1 --out out --names {}",
        "detector {}",
    ],
)
def test_a_command_hides_it(cli, line):
    Path("a.data").write_text(f"classes=1\ntrain={ADDRESS}\n")
    result = cli(*line.format(ADDRESS).split())
    assert result.exit_code and "127.0.0.1" in result.output and "secret" not in result.output


def test_python_hides_it_in_errors_and_log_records(caplog):
    with pytest.raises(darknetpy.DarknetError) as caught:
        darknetpy.load("lenet5", ADDRESS)
    error = caught.value
    assert "secret" not in repr([error, error.message, error.path, traceback.format_exception(error)])
    with caplog.at_level(logging.INFO):
        log.info("reading %s", ADDRESS)
    assert caplog.messages == ["reading rtsp://127.0.0.1:9"]
