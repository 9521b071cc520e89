"""`from darknetpy import darknet`."""

import ctypes
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from darknetpy import DarknetError, darknet

IMAGE = "data/obj/valid/25.png"


@pytest.fixture
def loaded(project):
    return darknet.load_network("net.cfg", "data/obj.data", "backup/net_final.weights", batch_size=1)


@pytest.mark.parametrize("given", [np.ndarray.tobytes, lambda array: array.ctypes.data_as(ctypes.c_char_p)])
def test_the_usual_script(loaded, given, capsys):
    net, names, colours = loaded
    size = darknet.network_width(net), darknet.network_height(net)
    assert size == (32, 32) and names == list(colours) == ["red", "green", "blue"]
    pixels, image = np.array(Image.open(IMAGE).resize(size)), darknet.make_image(*size, 3)
    darknet.copy_image_from_bytes(image, given(pixels))
    ((label, confidence, box),) = found = darknet.detect_image(net, names, image)
    darknet.free_image(image)
    darknet.free_network_ptr(net)
    assert label == "green" and isinstance(confidence, str) and 50 < float(confidence) <= 100
    np.testing.assert_allclose(box, 32 * np.loadtxt("data/obj/valid/25.txt")[1:], atol=2.5)
    darknet.print_detections(found, True)
    assert capsys.readouterr().out.startswith(f"\nObjects:\ngreen: {confidence}%    (left_x: {box[0]:.0f}   top_y:  ")


def test_boxes_are_in_the_images_pixels_and_the_old_interface_ranks_the_other_way(loaded):
    net, names, _ = loaded
    image = darknet.load_image(IMAGE.encode(), 0, 0)
    assert (image.w, image.h, image.c) == (40, 32, 3) and darknet.load_image(IMAGE, 20, 10).w == 20
    new = darknet.detect_image(net, names, image, thresh=1e-6, nms=0)
    scores = [float(confidence) for _, confidence, _ in new]
    assert len(new) > 2 and scores == sorted(scores)
    np.testing.assert_allclose(new[-1][2], np.loadtxt("data/obj/valid/25.txt")[1:] * (40, 32, 40, 32), atol=3)
    old_net = darknet.load_net_custom(b"net.cfg", b"backup/net_final.weights", 0, 1)
    label, score, box = darknet.detect_image(old_net, darknet.load_meta(b"data/obj.data"), image)[0]
    assert (label, round(100 * score, 2), box) == (b"green", scores[-1], new[-1][2])


def test_draw_boxes_draws_on_the_array_itself():
    image, found = np.zeros((100, 200, 3), np.uint8), [("a", "91.5", (50, 60, 20, 30)), ("b", 7, (900, 0, 4, 4))]
    assert darknet.bbox2points(found[0][2]) == (40, 45, 60, 75)
    assert darknet.draw_boxes(found, image, {"a": (1, 2, 3), "b": (9, 9, 9)}) is image
    assert (image[45:76, [40, 60]] == (1, 2, 3)).all() and image[:45].any() and not image[46:75, 41:60].any()


def test_the_wrong_number_of_bytes_is_an_error():
    with pytest.raises(DarknetError, match="takes 48 bytes, not 12"):
        darknet.copy_image_from_bytes(darknet.make_image(4, 4, 3), bytes(12))


def test_the_scripts_from_before_2020(project):
    net, meta = darknet.load_net(b"net.cfg", b"backup/net_final.weights", 0), darknet.load_meta(b"data/obj.data")
    ((label, score, box),) = found = darknet.detect(net, meta, IMAGE.encode())
    assert label == b"green" and 0.5 < score <= 1
    np.testing.assert_allclose(box, np.loadtxt("data/obj/valid/25.txt")[1:] * (40, 32, 40, 32), atol=3)
    bgr = np.array(Image.open(IMAGE))[..., ::-1]
    planes = darknet.c_array(darknet.c_float, bgr.transpose(2, 0, 1).ravel() / 255)
    for image in (darknet.array_to_image(bgr)[0], darknet.IMAGE(40, 32, 3, planes)):
        darknet.rgbgr_image(image)
        assert (image.pixels == bgr[..., ::-1]).all() and darknet.detect_image(net, meta, image) == found
    files = "net.cfg", "backup/net_final.weights", "data/obj.data"
    assert darknet.performDetect(IMAGE, 0.5, *files, showImage=False) == [("green", score, box)]
    assert darknet.performDetect(IMAGE, 0.5, *files)["image"].shape == (32, 40, 3)
    darknet.add_skipped_class(net, 1)
    assert darknet.detect(net, meta, IMAGE) == []


def test_classify(classifier_project):
    net, meta = darknet.load_net("net.cfg", "backup/net_final.weights", 0), darknet.load_meta("data/obj.data")
    image = darknet.load_image(next(Path("data/obj/valid/green").iterdir()), 0, 0)
    labels, scores = zip(*darknet.classify(net, meta, image), strict=True)
    assert labels[0] == b"green" and scores[0] == darknet.predict_image(net, image)[1]
    assert sum(scores) == pytest.approx(1)


def test_letterbox_image_centres_the_image_on_grey():
    boxed = darknet.letterbox_image(darknet.make_image(40, 20, 3), 8, 8)
    assert boxed.pixels[:, 0, 0].tolist() == [128, 128, 0, 0, 0, 0, 128, 128]
