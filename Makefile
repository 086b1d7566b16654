PYTHON ?= python3
PROGRAMS = $${K8S_REFERENCE:-$${XDG_CACHE_HOME:-$$HOME/.cache}/k8s-reference}/bin
DEV = .venv-dev/bin
# Many tests spend their time waiting for real programs, so this may be more than the cores.
WORKERS ?= 4
# An editable install has no bytecode until it is first run, and compiling is most of a start without it.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: killed-releases releases explore soak wheels oldest conformance go churn attach shells converge scaling kills typos trial fuzz up test lint bench differential table reference containers browser screenshot

# Runs a cluster. Flags go in FLAGS: make up FLAGS='--store memory'
up: .venv/installed
	@.venv/bin/kubeling up $(FLAGS)

test: lint reference containers browser
	$(DEV)/pytest -n $(WORKERS) --dist worksteal $(FLAGS)

lint: .venv-dev/installed
	$(DEV)/ruff check .
	$(DEV)/ruff format --check .
	$(DEV)/mypy
	$(DEV)/lint-imports --no-logo

bench: .venv-dev/installed reference
	$(DEV)/python -m benchmarks $(FLAGS)

fuzz: .venv-dev/installed
	$(DEV)/python -m tests.stress.fuzz $(FLAGS)

# Kills a server on SQLite under load, again and again: make kills FLAGS='--minutes 20'
kills: .venv-dev/installed
	$(DEV)/python -m tests.stress.sqlite_kills $(FLAGS)

# Asks for a million pods under a cap on memory: make typos FLAGS='--servers up --kinds Job'
typos: .venv-dev/installed
	$(DEV)/python -m tests.stress.replica_typo $(FLAGS)

# Churns objects on `kubeling up` for 30 minutes, and looks for growth: make soak FLAGS='--minutes 120'
soak: .venv-dev/installed
	$(DEV)/python -m tests.stress.soak $(FLAGS)

# Asks the package index for every platform's wheels: make wheels FLAGS='--platform musl-arm --python 3.12'
wheels: .venv-dev/installed
	$(DEV)/python tools/check_wheels.py $(FLAGS)

# Tests that use each dependency, on the oldest release of it that pyproject.toml allows.
# Those that are left out need kopf, or the official client, which needs a later pydantic-core.
OLDEST_TESTS = tests/apiserver tests/client tests/schema tests/storage tests/parity tests/cli tests/oci \
	-k 'not kopf and not the_official_client and not after_its_client_has_left'
oldest: reference
	$(PYTHON) -m venv --clear .venv-oldest
	.venv-oldest/bin/pip install --quiet uv hypothesis prometheus-client pytest pytest-asyncio
	.venv-oldest/bin/uv pip install --python .venv-oldest --resolution lowest-direct --editable '.[etcd]'
	.venv-oldest/bin/pytest $(OLDEST_TESTS) $(FLAGS)

# Checks what clients see of three replicas on etcd, under kills and pauses.
trial: .venv-dev/installed reference
	$(DEV)/python -m tests.stress.high_availability $(FLAGS)

# Compares Kubeling with real Kubernetes on cases drawn at random: make differential FLAGS='--seed 7 -v'
differential: .venv-dev/installed reference
	$(DEV)/python -m tests.differential --cases 12000 $(FLAGS)

# Every controller scenario, on a bare API server with `kubeling attach`.
attach: .venv-dev/installed reference
	KUBELING_ATTACH_ALL=1 $(DEV)/pytest -s tests/controlplane/test_attach.py -k scenarios

# What an envtest suite asks of a cluster, with client-go. The first build takes minutes, and longer if it is optimised.
go: .venv-dev/installed
	for streamed in false true; do \
	KUBE_FEATURE_WatchListClient=$$streamed tools/go-client test -vet=off -gcflags='all=-N -l -dwarf=false' \
	-exec '"$(CURDIR)/$(DEV)/kubeling" run -- env USE_EXISTING_CLUSTER=true' ./tests/go $(FLAGS) || exit; done

# Completion in real shells, which must be installed.
shells: .venv-dev/installed
	KUBELING_SHELLS='bash zsh fish' $(DEV)/pytest tests/toolkit/test_completion.py

# Kills each kind of release at every one of its writes, and runs it again.
killed-releases: .venv-dev/installed
	KUBELING_EVERY_WRITE=1 $(DEV)/pytest -n $(WORKERS) tests/toolkit/test_killed_releases.py \
	tests/toolkit/test_interrupted_runs.py $(FLAGS)

SEEDS = 500
converge: .venv-dev/installed
	KUBELING_SEEDS=$(SEEDS) $(DEV)/pytest tests/controllers/test_convergence.py $(FLAGS)

scaling: .venv-dev/installed
	$(DEV)/python -m tests.stress.controller_scaling $(FLAGS)

# Runs 100 real pods at once, lets 500 come and go, and looks for what is left.
churn: .venv-dev/installed containers
	$(DEV)/python -m tests.stress.pod_churn $(FLAGS)

# Every fault point of each flawed operator and its mended twin, and of kube-controller-manager: make explore RUNS=10 FLAGS='-k flaws.py'
RUNS = 1
explore: .venv-dev/installed reference
	KUBELING_EXPLORE_RUNS=$(RUNS) $(DEV)/pytest -n $(WORKERS) --dist worksteal \
	tests/explore/test_flaws.py tests/explore/test_controller_manager.py $(FLAGS)

# Installs, changes, fails, undoes and deletes real applications on Kubernetes: make releases FLAGS='chart --every 5'
releases: .venv-dev/installed reference
	$(DEV)/python -m tests.stress.releases $(FLAGS)

# Kubernetes' own conformance specs, as root: make conformance FLAGS='--runtime simulated Secrets'
conformance: .venv-dev/installed containers
	$(DEV)/python tools/conformance $(FLAGS)

# A picture of a timeline: make screenshot FLAGS='run.html run.png --click "created secret/db"'
screenshot: .venv-dev/installed browser
	$(DEV)/python -m tests.support.browser $(FLAGS)

# Derives the schema table and the default roles again, from the reference cluster.
table: .venv-dev/installed
	folder=$$(mktemp -d) && tools/reference-cluster up $$folder && \
	trap 'tools/reference-cluster down $$folder' EXIT && \
	$(DEV)/python tools/derive_table.py $(PROGRAMS) $$folder/kubeconfig && \
	$(DEV)/python tools/derive_roles.py $(PROGRAMS) $$folder/kubeconfig

# kubectl, Helm, etcd and real Kubernetes. CI cannot do without them.
reference:
	@tools/reference-cluster install >/dev/null || { test -z "$$CI" && \
	echo "The reference programs could not be installed, so the tests that need them will be skipped."; }

# crun, and what else real containers need. Nor can CI do without these.
containers:
	@tools/debian-programs crun nft=nftables ip=iproute2 newuidmap=uidmap slirp4netns || \
	{ test -z "$$CI" && echo "The tests of real containers will be skipped."; }

# Chromium, for the timeline's page. It waits for the containers' programs, since apt runs once at a time.
browser: containers
	@tools/debian-programs chromium-headless-shell || \
	{ test -z "$$CI" && echo "The tests of the timeline's page will be skipped, unless another Chromium is found."; }

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --editable .
	@touch $@

.venv-dev/installed: pyproject.toml
	$(PYTHON) -m venv .venv-dev
	$(DEV)/pip install --quiet --editable '.[dev]'
	@touch $@
