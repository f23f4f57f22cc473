#!/usr/bin/env bash
# Makes a node ready. `ray up` runs it on each, with SASSY_ENV, SASSY_PRESET and SASSY_OUT from the YAML.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
node=$(dirname "$checkout")
versions=$checkout/build/versions.txt

if [[ ! -f $versions ]]; then
    echo "error: build/versions.txt is missing. Run 'python cluster/versions.py', then 'ray up' again." >&2
    exit 2
fi

# A lab's machines may share one home.
exec 9>"$node/setup.lock"
flock 9

if ! "$SASSY_ENV/bin/python" "$checkout/cluster/versions.py" --check 2>/dev/null; then
    if [[ -e $SASSY_ENV && $SASSY_ENV != "$node"/* ]]; then
        echo "error: $SASSY_ENV does not have the versions in $versions." >&2
        echo "Install them there, or set SASSY_ENV to $node/env and let this script do so." >&2
        exit 2
    fi
    PATH=$PATH:$node/uv
    if ! command -v uv >/dev/null; then
        curl -LsSf https://astral.sh/uv/install.sh | UV_UNMANAGED_INSTALL=$node/uv sh
    fi
    uv venv --clear --python "$(sed -n 's/^# python //p' "$versions")" "$SASSY_ENV"
    uv pip install --python "$SASSY_ENV/bin/python" --constraint "$versions" --editable "$checkout"
fi

cat >"$node/activate" <<END
export PATH=${SASSY_ENV@Q}/bin:\$PATH
export SASSY_PRESET=${SASSY_PRESET@Q} SASSY_OUT=${SASSY_OUT@Q} RAY_ADDRESS=auto
export RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL=minor # nodes may have different patch releases
[ ! -d /sys/kernel/mm/transparent_hugepage ] || export THP_MEM_ALLOC_ENABLE=1
. ${checkout@Q}/cluster/own_cudnn.sh
if [[ \$- == *i* && \$PWD -ef \$HOME ]]; then cd ${checkout@Q}; fi
END
if [[ $SASSY_ENV != "$node"/* ]]; then # an environment of your own may hold some other checkout
    echo "export PYTHONPATH=${checkout@Q}\${PYTHONPATH:+:\$PYTHONPATH}" >>"$node/activate"
fi
# `ray exec --tmux` reads no .bashrc: it takes the variables of a tmux server, if one is running.
. "$node/activate"
for name in SASSY_PRESET SASSY_OUT RAY_ADDRESS RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL ${PYTHONPATH:+PYTHONPATH}; do
    tmux set-environment -g "$name" "${!name}" 2>/dev/null || true
done
line="[ ! -f ${node@Q}/activate ] || . ${node@Q}/activate"
grep -qxF "$line" ~/.bashrc 2>/dev/null || printf '\n%s\n' "$line" >>~/.bashrc
