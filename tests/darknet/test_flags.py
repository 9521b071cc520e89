"""The flags of hank-ai's and pjreddie's Darknet, and the choice of a device."""

from pathlib import Path

import pytest

from darknetpy import __version__, darknet
from darknetpy.darknet import api
from tests.backends.cuda.simulator import simulated
from tests.darknet.conftest import run

FILES = "data/obj.data net.cfg backup/net_final.weights data/obj/valid/25.png"
TEST = f"detector test {FILES}"
NOTE = "although this machine has an NVIDIA GPU"


def objects(result):
    return [line for line in result.stdout.splitlines() if "%" in line]


@pytest.mark.parametrize(
    "line",
    [
        f"detector -dont_show --verbose test {FILES} -ext_output -thresh 0.001",
        f"-trace -nocolour detector test {FILES} --ext-output --noshow --Threshold=0.001",
        f"{TEST} -w 640 -h 480 -fps 30 -extoutput -threshold 0.001",
        "detector test net.cfg data/obj.data backup/net_final.weights data/obj/valid/25.png -ext_output -thresh 0.001",
    ],
)
def test_the_other_forks_spellings(project, line):
    assert objects(run(line)) == objects(run(f"{TEST} -ext_output -thresh 0.001")) != objects(run(TEST))


def test_nms_and_skipped_classes(project):
    assert len(objects(run(f"{TEST} -thresh 0.000001 -nms 0"))) > len(objects(run(f"{TEST} -thresh 0.000001")))
    assert objects(run(f"{TEST} -skip-classes=0,2")) and not objects(run(f"{TEST} -skipclasses 0-2"))
    assert "not a list of class numbers" in run(f"{TEST} -skipclasses green", status=2).stderr


def test_the_log_takes_the_output_and_replaces_no_file(project):
    Path("output.log").write_text("earlier")
    assert run(f"-log output.log {TEST}").stdout == "" and "green: " in Path("output.log").read_text()
    assert Path("output-earlier.log").read_text() == "earlier"
    assert "is an input" in run(f"{TEST} -log net.cfg", status=2).stderr


def test_the_other_forks_commands(project):
    assert __version__ in run("version").stdout and "Commands:" in run("help").stdout
    assert "anchors = " in run("detector calcanchors data/obj.data -numofclusters 2 -width 32 -height 32").stdout


def test_a_command_says_when_it_leaves_a_gpu_idle(project):
    with simulated():
        assert [run(f"{TEST} {flag}").stderr.count(NOTE) for flag in ("", "-nogpu", "-i -1")] == [1, 0, 0]
    with simulated(gpus=0):
        assert NOTE not in run(TEST).stderr


def test_darknet_py_says_so_once_and_takes_the_gpu_when_told(project, caplog, monkeypatch, request):
    def device():
        return type(darknet.load_net("net.cfg", "backup/net_final.weights").store).__name__

    monkeypatch.setattr(api, "_gpu", None)
    api._device.cache_clear()
    request.addfinalizer(api._device.cache_clear)
    with simulated():
        assert device() == device() == "CpuStore" and caplog.text.count(NOTE) == 1
        darknet.set_gpu(0)
        assert device() == "CudaStore"
