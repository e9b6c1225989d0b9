#!/bin/sh
# Runs the documented sbatch scripts on a real one-node Slurm. Needs root, on Debian or Ubuntu.
set -eu

packages="slurmd slurmctld slurm-client munge iproute2"
if ! dpkg -s $packages >/dev/null 2>&1; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends $packages
fi

# In namespaces of their own, the daemons listen nowhere else and end with the tests.
# Names resolve only once an interface has an address other than 127.0.0.1.
exec unshare --net --uts --pid --fork --mount-proc --kill-child sh -ec '
    hostname localhost
    ip link set lo up
    ip address add 127.0.0.2/8 dev lo
    "$1" -m pytest -q "$2"
' sh "$1" "$(dirname "$0")/documented_jobs.py"
