#!/usr/bin/env bash
# Checks and measures every device of this machine, and writes the results to one file. A step that
# fails or overruns is noted, and the rest go on. The whole takes under eight minutes.
set -u
report=$(realpath "${1:-stowage-gpu-report.txt}") || exit
cd "$(dirname "$0")" || exit
readonly DEADLINE=450
failures=0

# Runs a command for at most the given seconds.
step() {
    local seconds=$(($1 < DEADLINE - SECONDS ? $1 : DEADLINE - SECONDS)) start=$SECONDS
    shift
    echo
    echo "+ $*"
    if [ "$seconds" -le 0 ]; then
        echo "skipped: the time is up"
    elif timeout --kill-after 2 "$seconds" "$@"; then
        echo "ok, $((SECONDS - start)) s"
    else
        echo "FAILED with status $?, after $((SECONDS - start)) of $seconds s"
        failures=$((failures + 1))
    fi
}

# With several GPUs of a kind, the first two stand for all.
devices() {
    timeout 20 ./stowage devices | grep -oE '^(cuda|opencl|vulkan|host):[01]\b'
}

pytorch() {
    if [ -d python ] && timeout 30 python3 -c 'import torch; assert torch.cuda.is_available()' 2>/dev/null; then
        step 90 env PYTHONPATH=python python3 on_hardware.py
        step 180 env PATH="$PWD:$PATH" PYTHONPATH=python python3 compare.py
    else
        printf '\nskipped PyTorch: python3 has no torch that sees a GPU, or the bundle no Python package\n'
    fi
}

everything() {
    step 5 ./stowage --version
    step 5 uname -srm
    if command -v nvidia-smi >/dev/null; then
        step 10 nvidia-smi --query-gpu=name,driver_version,memory.total,memory.used --format=csv
    fi
    step 20 ./stowage devices
    local device
    for device in $(devices); do
        step 60 ./stowage check --backend "${device%:*}" --device "${device#*:}"
    done
    step 150 ./stowage-bench-cuda
    if devices | grep -q cuda; then
        step 30 ./stowage-bench-groups gpu
    fi
    pytorch
    for device in $(devices); do
        step 30 ./stowage replay traces/bert-varlen.csv.gz --pool auto --verify \
            --backend "${device%:*}" --device "${device#*:}"
    done
    step 60 ./stowage-bench-gpu
    printf '\n%d steps failed, in %d s\n' "$failures" "$SECONDS"
    [ "$failures" -eq 0 ]
}

everything 2>&1 | tee "$report"
status=${PIPESTATUS[0]}
echo "The results are in $report. Please read that file, and send it to us in an issue."
exit "$status"
