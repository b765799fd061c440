# The acceptance run for a GPU. It needs only a python3 with torch, and ends within ten minutes.
# Usage: sh run.sh [DEVICE [OPTION ...]]. The device is cuda, or simulated for a rehearsal.
cd "$(dirname "$0")" || exit 2
device=${1:-cuda}
[ $# -eq 0 ] || shift
pip="$(echo wheels/pip-*.whl)/pip"
python3 "$pip" install --quiet --no-warn-conflicts --no-index --find-links wheels --target lib \
  tconform || exit 2
export PYTHONPATH="$PWD/lib" TCONFORM_CACHE="$PWD/cache"

status=0
step() {
  seconds=$1 name=$2
  shift 2
  echo "== $name"
  timeout "$seconds" python3 -m tconform matrix "$@" --wheelhouse wheels --no-explain \
    --out "${OUT:-reports}/$name" || status=2
}

step 100 sink 4.42.4 4.43.0 --device "$device" -k "sink and qwen2"
step 300 dtypes 4.42.4 4.43.0 latest --device "$device" --dtype fp32,bf16,fp16 "$@"
# The simulated device has no kernels of its own, so a rehearsal checks the CPU's.
[ "$device" = cuda ] || device=cpu
step 170 kernels latest --device "$device" --family llama -k kernels/ --profile full
exit $status
