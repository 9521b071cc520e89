"""The names of the files in a run folder, and in a conversion's output."""

CFG_FILE, NAMES_FILE = "model.cfg", "model.names"
BEST_WEIGHTS, LAST_WEIGHTS = "best.weights", "last.weights"
RECORD_FILE, SPLITS_FILE, SOLVER_FILE = "run.json", "splits.npz", "solver.npz"
METRICS_FILE, CHART_FILE = "metrics.csv", "chart.png"
CONVERTED_WEIGHTS, ONNX_FILE = "model.weights", "model.onnx"
MAX_ONNX_MB = 2000  # a protobuf message cannot exceed 2 GiB
