#!/usr/bin/env bash
# Large runs, on a Flink cluster on loopback and locally: what they take, and whether the results agree to 1e-9.
# Usage: scale.sh [SMALL [FITTED [LARGE [LOCAL]]]], in millions of steps. The defaults need about 45 GB in $TMPDIR.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=../pipelines/flink/cluster.sh
source "$here/../pipelines/flink/cluster.sh"
export NO_GCE_CHECK=true AWS_EC2_METADATA_DISABLED=true OPENBLAS_NUM_THREADS=1
export FLINK_TM_MEMORY=${FLINK_TM_MEMORY:-3200m} FLINK_HEARTBEAT=5s
small=${1:-50} fitted=${2:-100} large=${3:-500} local_only=${4:-1000}

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
free_mb=$(df --output=avail -BM "$work" | tr -dc 0-9)
needed_mb=$((4000 + 38 * local_only))
((free_mb > needed_mb)) || { echo "scale: needs $needed_mb MB in $work, which has $free_mb" >&2 && exit 1; }
flink_setup_checkout
cd "$work"
"$FLINK_PYTHON" "$here/scale_log.py" log "$local_only"
flink_start
mapfile -t on_flink < <(flink_beam_options)

measure() { "$FLINK_PYTHON" "$here/scale.py" log "$@"; }
difference() { echo "largest relative difference: $("$FLINK_PYTHON" "$here/../pipelines/flink/verify.py" compare "$@")"; }
# both NAME MILLIONS [FLAG...]
both() {
  measure "$2" "flink-$1" --cluster "$FLINK_RUN_DIR" "${on_flink[@]}" "${@:3}" | tee "$1.json"
  sleep 3 # Flink's byte counts lag
  echo "shuffle bytes: $(flink_shuffle_bytes)"
  measure "$2" "local-$1" "${@:3}"
  difference "local-$1" "flink-$1"
}

both warm-up 1 >/dev/null
both tiny 1 # a job's fixed cost
both small "$small"
both fitted "$fitted" --fit q --fit ratio
both large "$large"

most=$("$FLINK_PYTHON" -c 'import json; print(0.8 * json.load(open("small.json"))["cpu_seconds"])')
measure "$small" flink-killed --cluster "$FLINK_RUN_DIR" --kill-after "$most" "${on_flink[@]}"
difference local-small flink-killed
flink_stop
measure "$local_only" local-only
