#!/usr/bin/env bash
# Checks every device of this machine, then runs the benchmarks. Goes on after a failure.
set -u
cd "$(dirname "$0")" || exit
status=0
run() {
    echo "+ $*"
    "$@" || status=1
}

run ./stowage devices
for device in $(./stowage devices | grep -oE '^(cuda|opencl|vulkan|host):[0-9]+'); do
    on=(--backend "${device%:*}" --device "${device#*:}")
    run ./stowage check "${on[@]}"
    run ./stowage replay traces/bert-varlen.csv.gz --verify "${on[@]}"
done
run ./stowage-bench-cuda
run ./stowage-bench-gpu
run ./stowage-bench-pools speed
exit $status
