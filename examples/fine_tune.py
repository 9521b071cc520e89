"""Fine-tune a detector, see its mistakes and export it. Each `# %%` starts a notebook cell.

python examples/fine_tune.py my-photos 3
"""

# %% Check the labels first. In a notebook, give these two values here.
import sys

import darknetpy

data, minutes = sys.argv[1], float(sys.argv[2])

findings = darknetpy.check(data)
for problem in findings.problems:
    print(problem.message)
if not findings.ok:
    raise SystemExit("Correct the errors above first.")


# %% Train. If the run is interrupted, darknetpy.train(resume=FOLDER) goes on with it.
def report(progress) -> None:
    print(f"\rstep {progress.update} of {progress.updates}, loss {progress.loss:.3f}", end="")


run = darknetpy.train(data, minutes=minutes, progress=report)

# %% Score it, and draw the image with the most mistakes.
net = darknetpy.load(run)
score = darknetpy.evaluate(net, data)
print(f"\nmAP@0.5 {score.map50:.3f}; mistakes: {score.mistakes}")

for worst in score.as_json()["worst_images"][:1]:
    darknetpy.draw(worst["image"], net.detect(worst["image"])).save(run.path / "worst.jpg")

# %% Export it, to run it without darknetpy.
print("Exported", *darknetpy.convert(run, to="onnx", out=run.path / "exported"))
