# Sourced by the job scripts. Sets $python to $WLSTME_PYTHON, the checkout's .venv, or python3.
python=${WLSTME_PYTHON:-$(dirname "${BASH_SOURCE[0]}")/../.venv/bin/python}
[[ -n ${WLSTME_PYTHON:-} || -x $python ]] || python=python3
if ! "$python" -c 'import wlstme, pydantic' 2>/dev/null; then
    echo "$python cannot import wlstme. Run 'make demo' in the checkout, or set WLSTME_PYTHON." >&2
    exit 1
fi
