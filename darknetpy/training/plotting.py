"""`info --plot`: the learning rate that a cfg, or a Caffe solver file in its place, would follow."""

from pathlib import Path

from darknetpy.errors import DarknetError, place
from darknetpy.formats.cfg import read_cfg
from darknetpy.network.model import build_model
from darknetpy.network.model_files import find_cfg
from darknetpy.training.chart import draw_schedule
from darknetpy.training.schedule import check_schedule
from darknetpy.training.solver_file import apply_solver_file


def plot_schedule(path: Path, cfg_name: str, solver: Path | None, dialect: str | None) -> None:
    cfg = read_cfg(find_cfg(cfg_name))
    if solver is not None:
        apply_solver_file(cfg, solver)
    options = build_model(cfg, dialect, quiet=True).options
    if not options.max_batches:
        where = place(solver) if solver else place(cfg.path, cfg.sections[0].line)
        raise DarknetError(f"{where}: the run has no length to draw; set {'max_iter' if solver else 'max_batches'}")
    check_schedule(cfg, options)
    draw_schedule(path, options)
