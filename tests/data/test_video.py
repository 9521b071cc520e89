from fractions import Fraction

import av
import numpy as np
import pytest

from darknetpy.data.video import is_video_name, open_video, writing_video
from darknetpy.errors import DarknetError

FRAME = np.zeros((96, 128, 3), np.uint8)  # x265 overruns its memory on much smaller frames
FRAME[:16, :16] = 255


def write(path, codec="png", kind=None, aspect=1):
    with av.open(str(path), "w", format=kind) as container:
        layout = {"png": "rgb24", "mjpeg": "yuvj420p"}.get(codec, "yuv420p")
        options = {"x265-params": "log-level=none"} if codec == "libx265" else {}
        stream = container.add_stream(codec, 25, options, width=128, height=96, pix_fmt=layout)
        stream.codec_context.sample_aspect_ratio = Fraction(aspect)
        for _ in range(3):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(FRAME, format="rgb24")))
        container.mux(stream.encode())
    return path


def frames_of(path):
    with open_video(path) as video:
        return list(video.frames())


def set_matrix(path, a, b, c, d):
    level, turned = ((np.array(m) << 16).astype(">i4").tobytes() for m in ([1, 0, 0, 0, 1], [a, b, 0, c, d]))
    before, _, after = path.read_bytes().rpartition(level)
    path.write_bytes(before + turned + after)


@pytest.mark.parametrize("x", [1, -1])
@pytest.mark.parametrize("y", [1, -1])
@pytest.mark.parametrize("is_turned", [False, True])
def test_every_display_matrix_is_followed(tmp_path, x, y, is_turned):
    a, b, c, d = (0, y, x, 0) if is_turned else (x, 0, 0, y)
    set_matrix(write(tmp_path / "a.mov"), a, b, c, d)
    rows, columns = np.indices(FRAME.shape[:2])
    across, down = a * columns + c * rows, b * columns + d * rows
    shown = frames_of(tmp_path / "a.mov")[0].pixels
    np.testing.assert_array_equal(shown[down - down.min(), across - across.min()], FRAME)


def test_wide_pixels_become_square_before_the_turn(tmp_path):
    path = write(tmp_path / "a.mp4", "libx264", aspect=2)
    pixels = frames_of(path)[0].pixels
    assert pixels.shape == (96, 256, 3) and pixels[8, 28].min() > 200 and pixels[8, 36].max() < 50
    set_matrix(path, 0, 1, -1, 0)
    assert frames_of(path)[0].pixels.shape == (256, 96, 3)


@pytest.mark.parametrize(
    ("name", "codec", "kind"),
    [
        ("a.h264", "libx264", "h264"),
        ("a.264", "libx264", "h264"),
        ("a.H265", "libx265", "hevc"),
        ("a.hevc", "libx265", "hevc"),
        ("a.mjpeg", "mjpeg", "mjpeg"),
        ("a.m2v", "mpeg2video", "mpeg2video"),
        ("a.m4v", "mpeg4", "m4v"),
        ("a.y4m", "rawvideo", "yuv4mpegpipe"),
    ],
)
def test_a_stream_without_a_container(tmp_path, name, codec, kind):
    frames = frames_of(write(tmp_path / name, codec, kind))
    assert is_video_name(name)
    assert [frame.seconds for frame in frames] == pytest.approx([0, 0.04, 0.08])
    assert np.abs(frames[-1].pixels.astype(int) - FRAME).mean() < 4


@pytest.mark.parametrize(("name", "codec", "layout"), [("a.mkv", "ffv1", "gray16le"), ("a.mov", "png", "gray16be")])
def test_a_thermal_video_keeps_its_16_bits(tmp_path, name, codec, layout):
    counts = np.arange(7000, 7256, dtype=np.uint16).reshape(16, 16)
    with av.open(str(tmp_path / name), "w") as container:
        stream = container.add_stream(codec, 25, width=16, height=16, pix_fmt=layout)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(counts, format=layout)))
        container.mux(stream.encode())
    np.testing.assert_array_equal(frames_of(tmp_path / name)[0].pixels[..., 0], counts)


def test_a_file_that_is_no_video_is_named_for_what_it_is(tmp_path):
    (tmp_path / "a.mp4").write_text("<!DOCTYPE html><html></html>")
    with pytest.raises(DarknetError, match="an HTML page, not a video"):
        frames_of(tmp_path / "a.mp4")


def test_a_title_in_another_encoding_is_no_obstacle(tmp_path):
    with writing_video(path := tmp_path / "a.mp4", Fraction(25)) as writer:
        writer.add(np.zeros((16, 16, 3), np.uint8), 0)
    assert b"Drawn" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"Drawn", b"Dr\xe4wn"))
    assert len(frames_of(path)) == 1
