#!/usr/bin/env bash
# Timed runs of the YOLO cfgs, from random weights unless others are named. It takes 75 minutes, on an otherwise idle machine.
# Usage: benchmarks/accuracy.sh BCCD_FOLDER YOLO_FASTEST_CFG YOLO_FASTEST_WEIGHTS
set -euo pipefail
bccd=$1 fastest_cfg=$2 fastest_weights=$3
root=$(dirname "$0")/..
runs=$root/weights/accuracy-$(date +%Y%m%d-%H%M%S)

measure() {
    local name=$1 cfg=$2 data=$3 split=$4
    shift 4
    echo "== $name"
    "$root/.venv/bin/darknetpy" train "$cfg" "$data" --out "$runs/$name" "$@"
    "$root/.venv/bin/darknetpy" test "$runs/$name" "$data" --split "$split"
}

measure yolov1-tiny-shapes yolov1-tiny "$root/data" valid --minutes 5
measure yolov1-tiny-bccd yolov1-tiny "$bccd" test --minutes 10
measure yolov4-tiny-bccd yolov4-tiny "$bccd" test --minutes 5 --recipe cfg --weights none
measure yolo-fastest-bccd "$fastest_cfg" "$bccd" test --minutes 5 --weights "$fastest_weights"
measure yolo-fastest-fast "$fastest_cfg" "$bccd" test --minutes 5 --weights "$fastest_weights" --recipe fast
for minutes in 5 10; do
    for seed in 0 1 2; do
        measure "yolov4-tiny-fast-$minutes-$seed" yolov4-tiny "$bccd" test --minutes "$minutes" --weights none --seed "$seed"
    done
done
