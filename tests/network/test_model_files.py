"""What a run folder beside the weights adds to a cfg, and what does not count as a run folder."""

import logging
import shutil
from pathlib import Path

import pytest

import darknetpy
from darknetpy.converters.conversion import Request, plan
from darknetpy.network.model_files import find_run_folder

STORED = Path(__file__).parent.parent / "training/run/stored"


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(STORED / "version-1", tmp_path / "run")


@pytest.mark.parametrize("text", [b'{"experiment": 3}', b'{"version": 7, "data": "a", "seed": 1}', b"[]", b"\xff\x00"])
def test_another_programs_record_makes_no_run(run, text):
    (run / "run.json").write_bytes(text)
    net = darknetpy.load(run / "model.cfg", run / "last.weights", device="reference")
    assert net.run_folder is None and not net.model.options.antialias


def test_a_run_needs_our_cfg(run):
    assert find_run_folder(run / "last.weights") == run
    (run / "model.cfg").unlink()
    (run / "splits.npz").write_bytes(b"another program's")
    assert find_run_folder(run / "last.weights") is None


def test_a_run_whose_record_is_cut_short_is_still_a_run(run):
    (run / "run.json").write_text((run / "run.json").read_text()[:400])
    assert find_run_folder(run / "last.weights") == run


def loaded(cfg, weights):
    return darknetpy.load(cfg, weights, device="reference").model


def converted(cfg, weights):
    return plan(Request(cfg, weights)).source


def own_cfg(run, old="", new=""):
    """Write the cfg that the user trained from, beside the run folder."""
    path = run.parent / "my.cfg"
    path.write_text((STORED / "version-1/model.cfg").read_text().replace(old, new))
    return path


def edit_run_cfg(run, old, new):
    (run / "model.cfg").write_text((run / "model.cfg").read_text().replace(old, new))


@pytest.mark.parametrize("build", [loaded, converted])
def test_the_users_cfg_gets_what_the_run_chose(run, build, caplog):
    caplog.set_level(logging.INFO, "darknetpy")
    edit_run_cfg(run, "[net]", "[net]\npixel_range=7000,7700\nblend_alpha=1")
    cfg = own_cfg(run, "num=1\nmask=0\nanchors=12,12", "num=2\nmask=1\nanchors=3,4, 5,6")
    before = cfg.read_text()
    model = build(cfg, run / "best.weights")
    options, head = model.options, model.layers[-1]
    assert (options.antialias, options.pixel_range, options.blend_alpha) == (True, (7000, 7700), True)
    assert (head.anchors, head.mask, head.num) == ((12, 12), (0,), 1)
    (note,) = (message for message in caplog.messages if message.startswith("Using"))
    assert "pixel_range=7000,7700, blend_alpha=1, the anchors from" in note
    assert cfg.read_text() == before


def test_a_mask_that_the_run_lacks_is_dropped(run):
    edit_run_cfg(run, "mask=0\n", "")
    cfg = own_cfg(run, "num=1\nmask=0\nanchors=12,12", "num=2\nmask=1\nanchors=3,4, 5,6")
    assert loaded(cfg, run / "best.weights").layers[-1].own_anchors == (0,)


def test_a_key_that_the_cfg_states_wins_and_equal_anchors_need_no_note(run, caplog):
    caplog.set_level(logging.INFO, "darknetpy")
    edit_run_cfg(run, "12,12", "12, 12")
    assert not loaded(own_cfg(run, "[net]", "[net]\nantialias=0"), run / "best.weights").options.antialias
    assert "Using" not in caplog.text


def test_another_models_weights_in_a_run_folder_keep_their_own_cfg(run):
    cfg = own_cfg(run, "filters=8\n[yolo]\nclasses=3", "filters=7\n[yolo]\nclasses=2")
    edit_run_cfg(run, "12,12", "5,5")
    darknetpy.load(cfg, device="reference").save(run / "pretrained.weights")
    model = loaded(cfg, run / "pretrained.weights")
    assert model.layers[-1].anchors == (12, 12) and not model.options.antialias
