#!/usr/bin/env bash
# Checks ope-beam on a real Flink cluster on loopback: the result equals the local one, also after a
# TaskManager is killed, tables with deletion vectors give their live rows, and bad data gives a plain
# message. Needs what cluster.sh needs.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=cluster.sh
source "$here/cluster.sh"
export NO_GCE_CHECK=true AWS_EC2_METADATA_DISABLED=true OPENBLAS_NUM_THREADS=1

work=$(mktemp -d)
job=
trap '[[ -z $job ]] || kill "$job" 2>/dev/null || true; rm -rf "$work"' EXIT
flink_setup_checkout delta,iceberg
cd "$work" # so that the driver and the workers import the wheel, not the checkout
flink_start
mapfile -t on_flink < <(flink_beam_options)

say() { echo "verify: $* (${SECONDS}s)"; }
fail() {
  tail -n 40 job.out >&2
  echo "verify: FAILED: $*" >&2
  exit 1
}
check() { timeout 120 "$FLINK_PYTHON" "$here/verify.py" "$@"; }
# start LOG OUTPUT [FLAG...]: in the background, so that the script still answers signals.
start() {
  timeout --kill-after=10 "${FLINK_JOB_SECONDS:-400}" "$FLINK_PYTHON" -m ope_beam evaluate "$1" --output "$2" \
    "${@:3}" --segment country >job.out 2>&1 &
  job=$!
}
finish() {
  status=0
  wait "$job" || status=$?
  job=
  ((status == $1)) || fail "the job ended with status $status, not $1"
}

fitted=(--policy near=policy.parquet --fit q --discount 0.95 --partitions 8) # the table travels with the job
check logs
start log local "${fitted[@]}"
finish 0

say "running on Flink"
start log flink "${fitted[@]}" "${on_flink[@]}"
finish 0
plain=$(check compare local flink)

say "running on a Delta and an Iceberg table with deletion vectors"
tables=$here/../../tests/spark_tables
start "$tables/expected/*_deletion_vectors.parquet" spark-rows --bandit --keep-copies # both tables have the same rows
finish 0
start "$tables/*_deletion_vectors" tables --bandit --keep-copies "${on_flink[@]}"
finish 0
check compare spark-rows tables >/dev/null

say "running on bad data"
start bad-log refused "${fitted[@]}" "${on_flink[@]}" --runner-option number_of_execution_retries=0
finish 2
grep -q '^ope-beam: error: 1 of .* episodes are invalid' job.out || fail "bad data was not named"
! grep -qE 'Traceback|org\.apache\.' job.out || fail "bad data gave a traceback"
[[ ! -e refused/run.json ]] || fail "bad data gave a result"

say "running again, and killing a TaskManager"
start log killed "${fitted[@]}" "${on_flink[@]}"
victim=$(timeout 400 "$FLINK_PYTHON" "$here/verify.py" busy "$FLINK_REST_URL") || fail "no task was caught at work"
flink_kill_taskmanager "${victim#taskmanager-}"
finish 0
failures=$(check failures "$FLINK_REST_URL" "$(flink_last_job)")
((failures > 0)) || fail "the job did not notice the kill"
killed=$(check compare local killed)

flink_stop
say "passed"
echo "Flink $FLINK_VERSION, Beam $FLINK_BEAM_VERSION, largest relative difference from the local run:" \
  "$plain; with a TaskManager killed: $killed (limit 1e-09)"
