ENV := $(CURDIR)/.conda
CONDA ?= $(shell command -v micromamba || command -v mamba || command -v conda || true)
export PATH := $(ENV)/bin:$(PATH)
export JUPYTER_PREFER_ENV_PATH := 1
export PYTHONNOUSERSITE := 1
# Two files or classes of tests at a time, on a thread each.
PYTEST := OMP_NUM_THREADS=1 .conda/bin/pytest --numprocesses 2 --dist loadscope --no-loadscope-reorder

.PHONY: env figures test test-slow lab verify benchmark

env: .conda/.ready

.conda/.ready: environment.yml pyproject.toml
	@test -n "$(CONDA)" || { echo "Install micromamba, mamba or conda first." >&2; exit 1; }
	cmp -s environment.yml .conda/environment.yml || { rm -rf .conda && \
		"$(CONDA)" env create --yes --prefix "$(ENV)" --file environment.yml && cp environment.yml .conda/; }
	.conda/bin/python -m pip install --quiet --root-user-action ignore --no-deps --no-build-isolation --editable .
	touch $@

figures: env
	.conda/bin/misheard run --publish

test: env
	.conda/bin/ruff check .
	.conda/bin/ruff format --check .
	.conda/bin/mypy
	$(PYTEST)

test-slow: env
	$(PYTEST) -m slow

lab: env
	.conda/bin/jupyter lab --LabApp.default_url=/lab/tree/notebooks

verify: env
	.conda/bin/misheard verify

benchmark: env
	.conda/bin/python -m pip install --quiet --root-user-action ignore --no-deps --no-build-isolation adversarial-robustness-toolbox==1.20.1 asr-attacks==0.3.0
	for name in race sweep genetic names notebooks long_recordings long_detection redaction; do \
		.conda/bin/python benchmarks/$$name.py || exit; done
