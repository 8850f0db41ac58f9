#!/usr/bin/env bash
# A Dask scheduler and workers on this machine's loopback.
#
#   infra/dask-cluster.sh start [WORKERS]   prints the value for --dask_client_address
#   infra/dask-cluster.sh stop
#
# Logs and process ids are kept in $PHISTORE_DASK, by default .dask-cluster. `dask` must be on the PATH.
# Dask has no authentication: every user of this machine can run code on the cluster while it is up.
set -euo pipefail

state=${PHISTORE_DASK:-.dask-cluster}
# With a wildcard address, Dask aims a socket at a public host to find its own.
local_only=(--host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0)

running() {
    [[ -e $1 && $(ps -ww -o args= -p "$(<"$1")") == *"$state/scheduler.json"* ]]
}

stop() {
    for file in "$state"/*.pid; do
        # Workers keep nothing that a rerun would not do again, so none is waited for.
        if running "$file"; then kill -KILL "$(<"$file")"; fi
        rm -f "$file"
    done
    rm -f "$state/scheduler.json"
}

launch() {
    local name=$1
    shift
    OPENBLAS_NUM_THREADS=1 nohup dask "$@" "${local_only[@]}" --scheduler-file "$state/scheduler.json" \
        </dev/null >"$state/$name.log" 2>&1 &
    echo $! >"$state/$name.pid"
}

start() {
    if running "$state/scheduler.pid"; then
        echo "A cluster is already running from $state. Stop it first." >&2
        exit 1
    fi
    stop
    mkdir -p "$state"
    launch scheduler scheduler --port 0
    for number in $(seq "$1"); do
        launch "worker-$number" worker --nthreads 1 --no-nanny --memory-limit 0 --local-directory "$state"
    done
    for _ in $(seq 600); do
        if (($(grep -c 'Register worker' "$state/scheduler.log") >= $1)); then
            sed -n 's|.*"address": "tcp://\([^"]*\)".*|\1|p' "$state/scheduler.json" | head -n 1
            return
        fi
        sleep 0.2
        kill -0 "$(<"$state/scheduler.pid")" 2>/dev/null || break
    done
    echo "The cluster did not start. See the logs in $state." >&2
    stop
    exit 1
}

case ${1:-}:${2:-2} in
start:[1-9] | start:[1-9][0-9]) start "${2:-2}" ;;
stop:2) stop ;;
*)
    echo "usage: $0 start [WORKERS] | stop" >&2
    exit 2
    ;;
esac
