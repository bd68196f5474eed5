# shellcheck shell=bash
# A standalone Flink cluster on loopback for Python Beam jobs. Source it from a bash script:
#
#   source pipelines/flink/cluster.sh
#   flink_setup dist/ope_beam-*.whl
#   flink_start
#   "$FLINK_PYTHON" job.py $(flink_beam_options)
#
# The cluster stops when the script exits. Needs a Java 25 JDK, mvn and Python 3.14.
#
# Settings, from the environment:
#   OPE_BEAM_CACHE      downloads and the virtual environment (default ~/.cache/ope-beam)
#   PYTHON              interpreter for the virtual environment (default python3.14)
#   FLINK_SLOTS         slots per TaskManager (default 2)
#   FLINK_PARALLELISM   default 2: with two slots each, one TaskManager can finish a job alone
#   FLINK_TM_MEMORY     memory per TaskManager (default 5g)
#   FLINK_HEARTBEAT     how often TaskManagers report (default 1s, at most 5s). Each report costs CPU time
#   FLINK_EXTRA_CONFIG  further lines for Flink's config.yaml
#   FLINK_KEEP_LOGS     if set, keep the logs after a successful script too

# The Python SDK must match the job server, and the cluster the Flink it was built for.
FLINK_BEAM_VERSION=${FLINK_BEAM_VERSION:-2.77.0}
FLINK_VERSION=${FLINK_VERSION:-2.1.3}

_flink_source=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
_flink_cache=${OPE_BEAM_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/ope-beam}
[[ $_flink_cache == /* ]] || _flink_cache=$PWD/$_flink_cache
_flink_cache+=/beam-$FLINK_BEAM_VERSION-flink-$FLINK_VERSION
_flink_home=$_flink_cache/flink/pyflink

# Submit jobs with this interpreter: the workers run it too.
FLINK_PYTHON=$_flink_cache/venv/bin/python
# Set by flink_start.
FLINK_RUN_DIR=
FLINK_REST_URL=

# flink_setup [WHEEL [REQUIREMENT...]]: fill the cache, then install the wheel afresh.
flink_setup() {
  local tool
  # A version manager may know Python 3.14 only in the checkout, from .python-version.
  _flink_base_python=${PYTHON:-$(cd "$_flink_source" && python3.14 -c 'import sys; print(sys.executable)')} ||
    { _flink_fail "python3.14 is not on PATH"; return; }
  for tool in java javac mvn "$_flink_base_python"; do
    command -v "$tool" >/dev/null || { _flink_fail "$tool is not on PATH"; return; }
  done
  _flink_once venv "$FLINK_BEAM_VERSION $("$_flink_base_python" -VV)" _flink_install_venv &&
    _flink_once flink "$FLINK_VERSION" _flink_install_flink &&
    _flink_once beam "$(javac --version) $(cat "$_flink_source"/{pom.xml,ServerFactory.java} | cksum)" \
      _flink_install_beam || return
  (($#)) || return 0
  # The first call makes pip refuse a wheel that needs another Beam. The second replaces an
  # earlier build with the same version number.
  _flink_pip "apache-beam==$FLINK_BEAM_VERSION" "$@" && _flink_pip --force-reinstall --no-deps "$1"
}

# flink_setup_checkout [EXTRAS]: flink_setup with a wheel of this checkout, built in a copy to leave no litter.
flink_setup_checkout() {
  local copy status=0
  flink_setup && copy=$(mktemp -d) || return
  cp -r "$_flink_source"/../../{ope_beam,setup.py,pyproject.toml,README.md,LICENSE} "$copy" &&
    "$FLINK_PYTHON" -m pip wheel --quiet --disable-pip-version-check --no-deps --wheel-dir "$copy/dist" "$copy" >&2 &&
    flink_setup "$(echo "$copy"/dist/*.whl)${1:+[$1]}" || status=$?
  rm -rf "$copy"
  return $status
}

# flink_start: start a JobManager, two TaskManagers, the job server and the worker pool.
# Takes over the EXIT trap, and runs any earlier one after flink_stop.
flink_start() {
  [[ -z $FLINK_RUN_DIR ]] || { _flink_fail "already started"; return; }
  [[ -e $_flink_cache/beam/.done ]] || { _flink_fail "run flink_setup first"; return; }
  _flink_set_traps
  FLINK_RUN_DIR=$(mktemp -d "${TMPDIR:-/tmp}/ope-beam-flink.XXXXXX") || return
  _flink_launch || { flink_stop 1; return 1; }
}

# flink_beam_options: print the pipeline options for this cluster, one a line.
# Beam hangs when a bundle emits over 1 GB, and in a batch job a bundle is all of a subtask's input.
# ope-beam adds --streaming --max_bundle_size=1 by itself; other jobs of that size must add them.
flink_beam_options() {
  [[ -n $FLINK_RUN_DIR ]] || { _flink_fail "not started"; return; }
  printf '%s\n' \
    --runner=FlinkRunner \
    "--job_endpoint=127.0.0.1:$_flink_job_port" \
    --environment_type=EXTERNAL \
    "--environment_config=127.0.0.1:$_flink_pool_port" \
    --sdk_location=container \
    "--parallelism=${FLINK_PARALLELISM:-2}"
}

# flink_kill_taskmanager [1|2]: kill one TaskManager without warning, as a lost machine would.
flink_kill_taskmanager() {
  local file=$FLINK_RUN_DIR/pids/taskmanager-${1:-1}
  [[ -n $FLINK_RUN_DIR && -f $file ]] || { _flink_fail "TaskManager ${1:-1} is not running"; return; }
  kill -KILL -- "-$(<"$file")" && rm "$file"
}

# flink_rest PATH: print a reply of Flink's REST API, such as /jobs/overview.
flink_rest() {
  "$FLINK_PYTHON" -c '
import sys, urllib.request as r
print(r.build_opener(r.ProxyHandler({})).open(sys.argv[1], timeout=30).read().decode())
' "$FLINK_REST_URL$1"
}

# flink_last_job: print the id of the job that started last.
flink_last_job() {
  flink_rest /jobs/overview | "$FLINK_PYTHON" -c '
import json, sys
print(max(json.load(sys.stdin)["jobs"], key=lambda job: job["start-time"])["jid"])'
}

# flink_shuffle_bytes [JOB_ID]: print the bytes that a finished job sent through keyed exchanges.
# Flink counts forwarded bytes too, so the sum over all vertices would be far too high.
flink_shuffle_bytes() {
  flink_rest "/jobs/${1:-$(flink_last_job)}" | "$FLINK_PYTHON" -c '
import json, sys
job = json.load(sys.stdin)
keyed = {
    node["id"]
    for node in job["plan"]["nodes"]
    if any(i["ship_strategy"].upper().startswith("HASH") for i in node.get("inputs", []))
}
print(sum(v["metrics"]["read-bytes"] for v in job["vertices"] if v["id"] in keyed))'
}

# flink_stop [STATUS]: stop what flink_start started. A non-zero status keeps the logs.
flink_stop() {
  [[ -n $FLINK_RUN_DIR ]] || return 0
  local file
  # Each pid leads a process group, which also holds the pool's workers. No state outlives the
  # run folder, so there is nothing to shut down gently.
  for file in "$FLINK_RUN_DIR"/pids/*; do
    [[ -f $file ]] || continue
    kill -KILL -- "-$(<"$file")" 2>/dev/null || true
  done
  for file in "$FLINK_RUN_DIR"/pids/*; do
    [[ -f $file ]] || continue
    for _ in {1..50}; do
      kill -0 -- "-$(<"$file")" 2>/dev/null || break
      sleep 0.1
    done
  done
  if [[ ${1:-0} != 0 || -n ${FLINK_KEEP_LOGS:-} ]]; then
    rm -rf "${FLINK_RUN_DIR:?}"/{pids,tmp}
    echo "flink: logs are in $FLINK_RUN_DIR/log" >&2
  else
    rm -rf "$FLINK_RUN_DIR"
  fi
  FLINK_RUN_DIR=
}

_flink_fail() {
  echo "flink: $*" >&2
  return 1
}

_flink_pip() {
  "$FLINK_PYTHON" -m pip install --quiet --disable-pip-version-check "$@" >&2
}

# _flink_once NAME STAMP FUNCTION: build a cache folder, unless it was finished with this stamp.
_flink_once() {
  local dir=$_flink_cache/$1
  [[ -f $dir/.done && $(<"$dir/.done") == "$2" ]] && return
  echo "flink: installing $dir" >&2
  rm -rf "$dir" && mkdir -p "$dir" && "$3" "$dir" && echo "$2" >"$dir/.done"
}

_flink_install_venv() {
  "$_flink_base_python" -m venv "$1" && _flink_pip "apache-beam==$FLINK_BEAM_VERSION"
}

_flink_install_flink() {
  # These two hold Flink's jars and scripts. Their dependencies would bring an older Beam.
  # apache-flink has no wheel for Python 3.14. None of its Python code runs, so any wheel will do.
  _flink_pip --no-deps --no-compile --python-version 3.11 --target "$1" \
    "apache-flink==$FLINK_VERSION" "apache-flink-libraries==$FLINK_VERSION"
}

_flink_install_beam() {
  mvn --batch-mode --quiet --file "$_flink_source/pom.xml" \
    org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies \
    "-Dbeam.version=$FLINK_BEAM_VERSION" "-Dflink.series=${FLINK_VERSION%.*}" \
    -DincludeScope=runtime "-DoutputDirectory=$1/lib" "-DmarkersDirectory=$1/markers" >&2 &&
    javac -proc:none -cp "$1/lib/*" -d "$1/classes" "$_flink_source/ServerFactory.java" &&
    "$FLINK_PYTHON" -m zipfile --create "$1/loopback.jar" "$1/classes/org"
}

_flink_set_traps() {
  [[ $(trap -p EXIT) != *_flink_on_exit* ]] || return 0
  eval "set -- $(trap -p EXIT)"
  _flink_earlier_trap=${3:-}
  trap _flink_on_exit EXIT
  trap 'exit 129' HUP
  trap 'exit 130' INT
  trap 'exit 143' TERM
}

_flink_on_exit() {
  flink_stop $?
  eval "$_flink_earlier_trap"
}

_flink_launch() {
  local run=$FLINK_RUN_DIR rest rpc artifact n
  mkdir "$run"/{conf,log,pids,tmp} || return
  read -r rest rpc artifact _flink_job_port _flink_pool_port < <("$FLINK_PYTHON" -c '
import socket
held = [socket.create_server(("127.0.0.1", 0)) for _ in range(5)]
print(*(s.getsockname()[1] for s in held))') || return
  FLINK_REST_URL=http://127.0.0.1:$rest

  # Flink needs these on Java 17 and later, and lists them only in its stock configuration.
  local java_options
  java_options=$(grep -o -- '--add-[a-z]*=[^ ]*' "$_flink_home/conf/config.yaml" | tr '\n' ' ')
  java_options+="-Djava.net.preferIPv4Stack=true -Djava.io.tmpdir=$run/tmp"
  cp "$_flink_home/conf/log4j-console.properties" "$run/conf/" || return
  cat >"$run/conf/config.yaml" <<EOF || return
env.log.dir: $run/log
env.pid.dir: $run/tmp
io.tmp.dirs: $run/tmp
jobmanager.bind-host: 127.0.0.1
jobmanager.rpc.address: 127.0.0.1
jobmanager.rpc.port: $rpc
jobmanager.memory.process.size: 1600m
rest.bind-address: 127.0.0.1
rest.address: 127.0.0.1
rest.port: $rest
rest.server.max-content-length: 536870912
taskmanager.bind-host: 127.0.0.1
taskmanager.host: 127.0.0.1
taskmanager.numberOfTaskSlots: ${FLINK_SLOTS:-2}
taskmanager.memory.process.size: ${FLINK_TM_MEMORY:-5g}
# Beam queues worker output on the heap, and sends each group whole through direct memory.
taskmanager.memory.managed.fraction: 0.2
taskmanager.memory.task.off-heap.size: 768m
# On Flink 2, Beam runs Python batch jobs in streaming mode, where GroupByKey holds all its input
# as state. The default backend would keep that on the heap.
state.backend.type: rocksdb
# Use both TaskManagers even when one has slots for the whole job.
taskmanager.load-balance.mode: SLOTS
restart-strategy.type: fixed-delay
restart-strategy.fixed-delay.attempts: 5
restart-strategy.fixed-delay.delay: 3s
# Notice a dead TaskManager before the restarts are used up on it.
heartbeat.interval: ${FLINK_HEARTBEAT:-1s}
metrics.fetcher.update-interval: 200ms
web.refresh-interval: 200ms
${FLINK_EXTRA_CONFIG:-}
EOF

  # The job server sends its class path to Flink with each job, loopback.jar first.
  local beam=$_flink_cache/beam
  local classpath="$beam/loopback.jar:$beam/lib/*"
  # To options from config.yaml, Flink adds -Djava.security.manager=allow, with which Java 25 does not start.
  local flink=(env "FLINK_CONF_DIR=$run/conf" "FLINK_ENV_JAVA_OPTS=$java_options")
  _flink_spawn jobmanager "${flink[@]}" bash "$_flink_home/bin/jobmanager.sh" start-foreground
  for n in 1 2; do
    _flink_spawn "taskmanager-$n" "${flink[@]}" bash "$_flink_home/bin/taskmanager.sh" \
      start-foreground "-Dtaskmanager.resource-id=taskmanager-$n"
  done
  # shellcheck disable=SC2086
  _flink_spawn job-server "${flink[@]}" java $java_options -Xmx1g \
    "-Dlog4j.configurationFile=$run/conf/log4j-console.properties" "-Dlog.file=$run/tmp/job-server" \
    -cp "$classpath:$(printf '%s:' "$_flink_home"/lib/{flink-dist,log4j}-*.jar | sed 's/:$//')" \
    org.apache.beam.runners.flink.FlinkJobServerDriver \
    --flink-master "127.0.0.1:$rest" --flink-conf-dir "$run/conf" \
    --job-host 127.0.0.1 --job-port "$_flink_job_port" --artifact-port "$artifact" \
    --expansion-port -1 --artifacts-dir "$run/tmp/artifacts"
  _flink_spawn worker-pool "$FLINK_PYTHON" "$_flink_source/worker_pool.py" "$_flink_pool_port"
  _flink_wait_until_ready
}

# _flink_spawn NAME COMMAND...: run in the background, in a process group of its own.
_flink_spawn() {
  (
    set -m
    # Cloud clients, Java's and Python's, would otherwise probe a metadata address.
    export NO_GCE_CHECK=true AWS_EC2_METADATA_DISABLED=true
    "${@:2}" </dev/null >"$FLINK_RUN_DIR/log/$1.out" 2>&1 &
    echo $! >"$FLINK_RUN_DIR/pids/$1"
  )
}

_flink_listening() {
  (: <>"/dev/tcp/127.0.0.1/$1") 2>/dev/null
}

_flink_wait_until_ready() {
  local deadline=$((SECONDS + 180)) file
  until _flink_listening "$_flink_job_port" && _flink_listening "$_flink_pool_port" &&
    [[ $(flink_rest /overview 2>/dev/null) == *'"taskmanagers":2,'* ]]; do
    for file in "$FLINK_RUN_DIR"/pids/*; do
      kill -0 "$(<"$file")" 2>/dev/null && continue
      tail -n 20 "$FLINK_RUN_DIR/log/${file##*/}.out" >&2
      _flink_fail "${file##*/} exited"
      return
    done
    ((SECONDS < deadline)) || { _flink_fail "the cluster was not ready in 180 s"; return; }
    sleep 1
  done
}
