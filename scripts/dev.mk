# Targets for development, described in docs/development.md.
#
# They must work before PostgreSQL is installed, when PGXS could not be
# included.  So whatever needs PGXS is done by a second make.

export PG_CONFIG CURL_CONFIG

TOOLS = build/venv/bin
WITH_CLUSTER = $(TOOLS)/python scripts/with-cluster
WITH_TEST_CLUSTER = $(WITH_CLUSTER) -c fsync=off
PGTAP = $(wildcard test/pgtap/*.sql) build/docs/testing.sql

# A PostgreSQL that was built elsewhere, such as conda's, names a compiler that
# may not be here, and warnings and headers that only that compiler has.
ifeq ($(shell command -v $(firstword $(CC))),)
CC = cc
override CFLAGS := -Wall $(filter-out -W%,$(CFLAGS))
override CPPFLAGS += -idirafter scripts/include
endif

# Objects that were built for one PostgreSQL do not load into another.
$(OBJS) $(DRIVER_OBJS): build/pg_config.out
build/pg_config.out: FORCE
	@mkdir -p $(@D)
	@$(PG_CONFIG) | cmp -s - $@ || $(PG_CONFIG) > $@

.PHONY: FORCE deps-psql deps-demo deps-test deps-diagrams deps-clients deps-lint deps-bench deps-bench-quick
deps-psql deps-demo deps-test deps-diagrams deps-clients deps-lint deps-bench deps-bench-quick: deps-%:
	@scripts/install-deps $*

.PHONY: psql demo demo-choreography demo-orchestration
psql: deps-psql
	@$(WITH_CLUSTER) -e $(EXTENSION) psql

demo: deps-demo
	@PYTHONPATH=examples $(WITH_CLUSTER) $(TOOLS)/python examples/demo/demo.py

demo-choreography: deps-demo
	@PYTHONPATH=examples $(WITH_CLUSTER) $(TOOLS)/python examples/choreography/choreography.py

demo-orchestration: deps-demo
	@PYTHONPATH=examples $(WITH_CLUSTER) $(TOOLS)/python examples/orchestration/orchestration.py

.PHONY: bench bench-quick
bench: deps-bench deps-brokers
	@scripts/install-peers node debezium
	@PYTHONPATH=scripts $(TOOLS)/python bench/main.py $(BENCH_ARGS)

bench-quick: deps-bench-quick
	@scripts/install-peers node
	@PYTHONPATH=scripts $(TOOLS)/python bench/main.py --quick $(BENCH_ARGS)

.PHONY: test test-regress test-pgtap test-isolation test-model test-e2e
test: test-regress test-pgtap test-isolation test-model test-e2e test-update test-chaos

# One after the other, since they share the object files.
MAJORS = 15 16 17 18
.PHONY: test-all
test-all:
	@set -e; for major in $(MAJORS); do \
		pg_config=$$(scripts/find-postgresql $$major); \
		echo "Testing with $$($$pg_config --version)"; \
		$(MAKE) --no-print-directory test PG_CONFIG=$$pg_config COPT=-Werror; \
	done

.PHONY: sanitize
sanitize: deps-test
	@scripts/install-deps sanitize
	@pg_config=$$(scripts/sanitized-postgresql) && \
		$(MAKE) --no-print-directory test PG_CONFIG=$$pg_config

test-regress: deps-test
	$(if $(REGRESS),$(WITH_TEST_CLUSTER) \
		$(MAKE) -s installcheck ISOLATION= || { cat regression.diffs; false; })

# A page's examples, as a test.
build/docs/%.sql: docs/%.md
	@mkdir -p $(@D)
	awk '/^```/ { inside = /sql/; next } inside' $< > $@

test-pgtap: deps-test $(PGTAP)
	$(if $(PGTAP),$(WITH_TEST_CLUSTER) -e $(EXTENSION) -e pgtap pg_prove $(PGTAP))

test-isolation: deps-test
	$(if $(ISOLATION),$(WITH_TEST_CLUSTER) \
		$(MAKE) -s installcheck REGRESS= || { cat output_iso/regression.diffs; false; })

test-model: deps-test
	CC="$(CC)" $(TOOLS)/pytest test/model $(PYTEST_ARGS)

# The tests mostly wait, so more of them run at once than there are cores.
test-e2e: deps-test
	$(TOOLS)/pytest $(or $(PYTEST_ARGS),--numprocesses=4 --dist=worksteal)

.PHONY: test-chaos chaos fuzz
test-chaos: deps-test
	$(TOOLS)/pytest test/chaos $(PYTEST_ARGS)

chaos: deps-test
	@PYTHONPATH=scripts:test/e2e:test $(TOOLS)/python -m chaos $(CHAOS_ARGS)

FUZZ_SEED ?= $(shell date +%s)
FUZZ_ROUNDS ?= 10000
fuzz: deps-test
	FUZZ_SEED=$(FUZZ_SEED) FUZZ_ROUNDS=$(FUZZ_ROUNDS) \
		$(TOOLS)/pytest --timeout=0 test/e2e/test_fuzz.py $(PYTEST_ARGS)

.PHONY: test-scale
test-scale: deps-test
	PYTHONPATH=test $(TOOLS)/pytest -s test/scale $(PYTEST_ARGS)

.PHONY: test-update
test-update: deps-test
	PYTHONPATH=test $(TOOLS)/pytest test/update $(PYTEST_ARGS)

# The archive is of the last commit.
DIST = $(EXTENSION)-$(EXTVERSION)
.PHONY: dist deb deps-deb test-packages
dist:
	@mkdir -p build
	git archive --prefix=$(DIST)/ --output=build/$(DIST).zip HEAD

deps-deb:
	@scripts/install-deps deb

deb: deps-deb
	scripts/build-deb

# Not a part of "make test", since it builds three times.
test-packages: deps-test deps-deb
	PYTHONPATH=test $(TOOLS)/pytest test/packages $(PYTEST_ARGS)

# It builds for one version and then for the other.
UPGRADE_FROM = 15
UPGRADE_TO = 18
.PHONY: test-upgrade
test-upgrade: deps-test
	old=$$(scripts/find-postgresql $(UPGRADE_FROM)) && new=$$(scripts/find-postgresql $(UPGRADE_TO)) && \
		PG_CONFIG=$$old NEW_PG_CONFIG=$$new $(TOOLS)/pytest test/e2e/upgrade $(PYTEST_ARGS)

# Not a part of "make test", since it needs Kafka and RabbitMQ.
.PHONY: deps-brokers test-brokers
deps-brokers:
	@scripts/install-deps brokers
	@scripts/install-kafka >/dev/null

test-brokers: deps-test deps-brokers
	PYTHONPATH=test $(TOOLS)/pytest $(or $(PYTEST_ARGS),test/brokers)

# Not a part of "make test", since it needs a browser.
MERMAID = 11.17.2 13.0.0
.PHONY: test-diagrams
test-diagrams: deps-diagrams $(MERMAID:%=build/mermaid/%.js)
	MERMAID="$(filter %.js,$^)" $(TOOLS)/pytest test/e2e/browser $(PYTEST_ARGS)

build/mermaid/%.js: | deps-diagrams
	@mkdir -p $(@D)
	cd $(@D) && npm pack --silent mermaid@$* && tar -xzf mermaid-$*.tgz package/dist/mermaid.min.js
	mv $(@D)/package/dist/mermaid.min.js $@

# Not a part of "make test", since it needs Java, Node and Go.
CLIENTS = examples/clients
MAVEN = mvn --batch-mode --quiet --file $(CLIENTS)/java
GO = "$$($(CURDIR)/scripts/find-go)"
NODE_TOOLS = $(CLIENTS)/node/node_modules/.bin
.PHONY: test-clients
test-clients: deps-test deps-clients $(NODE_TOOLS)
	$(MAVEN) package
	cd $(CLIENTS)/go && $(GO) build -o $(CURDIR)/build/clients/tasks . && \
		$(GO) build -o $(CURDIR)/build/clients/driver $(CURDIR)/test/clients/driver.go
	PYTHONPATH=test $(TOOLS)/pytest test/clients $(PYTEST_ARGS)

$(NODE_TOOLS): $(CLIENTS)/node/package-lock.json | deps-clients
	cd $(<D) && npm ci --silent --ignore-scripts
	@touch $@

# FILES narrows "make format" and "make lint" to some files.
sources = $(shell find $(1) -name node_modules -prune -o -type f \( $(2) \) -print)
PROGRAMS = $(call sources,scripts .ci $(wildcard bench examples),-perm -u+x)
FILES = $(call sources,src scripts test $(wildcard bench examples), \
	-name '*.[ch]' -o -name '*.py' -o -name '*.java' -o -name '*.js' -o -name '*.go') $(PROGRAMS) \
	$(wildcard .github/workflows/*.yml)
programs_in = $(shell grep -l '^.!.*$(1)' $(filter $(PROGRAMS),$(FILES)) /dev/null)
C_FILES = $(filter %.c %.h,$(FILES))
PYTHON_FILES = $(sort $(filter %.py,$(FILES)) $(call programs_in,/env python3$$))
TYPED_FILES = $(filter-out test/%,$(PYTHON_FILES))
JAVA_FILES = $(filter %.java,$(FILES))
NODE_FILES = $(filter %.js,$(FILES))
GO_FILES = $(filter %.go,$(FILES))
WORKFLOWS = $(filter .github/workflows/%,$(FILES))
SHELL_FILES = $(call programs_in,/bin/.*sh$$)

# $(call on,FILES,COMMAND) does nothing when there are no files.
on = $(if $(strip $(1)),@echo $(notdir $(2)) && $(2) $(1))

# The toolchains of the client examples are installed only if FILES has something for them.
CLIENT_TOOLS = $(if $(JAVA_FILES),$(JAVA_FORMAT) deps-clients) $(if $(NODE_FILES),$(NODE_TOOLS)) \
	$(if $(GO_FILES),deps-clients)
JAVA_FORMAT_VERSION = 1.28.0
JAVA_FORMAT = build/google-java-format-$(JAVA_FORMAT_VERSION)-all-deps.jar
BIOME = $(NODE_TOOLS)/biome check --indent-style=space --line-width=100 --error-on-warnings
GOFMT = "$$($(GO) env GOROOT)/bin/gofmt"

$(JAVA_FORMAT): | deps-clients
	$(MAVEN) dependency:copy -DoutputDirectory=$(abspath $(@D)) \
		-Dartifact=com.google.googlejavaformat:google-java-format:$(JAVA_FORMAT_VERSION):jar:all-deps

ACTIONLINT_VERSION = 1.7.12
ACTIONLINT = build/actionlint-$(ACTIONLINT_VERSION)/actionlint
$(ACTIONLINT): | deps-clients
	GOBIN=$(abspath $(@D)) $(GO) install github.com/rhysd/actionlint/cmd/actionlint@v$(ACTIONLINT_VERSION)

.PHONY: lint-java lint-node lint-go lint-workflows
.PHONY: format lint lint-format lint-c lint-sql lint-modules lint-python lint-shell
format: deps-lint $(CLIENT_TOOLS)
	$(call on,$(C_FILES),$(TOOLS)/clang-format -i)
	$(call on,$(PYTHON_FILES),$(TOOLS)/ruff check --quiet --select I --fix)
	$(call on,$(PYTHON_FILES),$(TOOLS)/ruff format --quiet)
	$(if $(JAVA_FILES),@echo google-java-format && java -jar $(JAVA_FORMAT) -i $(JAVA_FILES))
	$(if $(NODE_FILES),@echo biome && $(BIOME) --write $(NODE_FILES))
	$(if $(GO_FILES),@echo gofmt && $(GOFMT) -w $(GO_FILES))

lint: deps-lint $(CLIENT_TOOLS) $(if $(WORKFLOWS),$(ACTIONLINT))
	@$(MAKE) --no-print-directory --keep-going --output-sync \
		$(if $(findstring -j,$(MAKEFLAGS)),,-j$(shell getconf _NPROCESSORS_ONLN)) \
		lint-format lint-modules \
		lint-python lint-shell lint-workflows lint-java lint-node lint-go lint-sql lint-c

lint-format:
	$(call on,$(C_FILES),$(TOOLS)/clang-format --dry-run --Werror)
	$(call on,$(PYTHON_FILES),$(TOOLS)/ruff format --quiet --diff)

lint-modules:
	@echo check-modules && $(TOOLS)/python scripts/check-modules $(MODULE_DIRS)

lint-python:
	$(call on,$(PYTHON_FILES),$(TOOLS)/ruff check --quiet)
	$(call on,$(TYPED_FILES),$(TOOLS)/mypy --no-error-summary)

lint-shell:
	$(call on,$(SHELL_FILES),shellcheck -x)

lint-workflows:
	$(call on,$(WORKFLOWS),$(ACTIONLINT))

lint-java:
	$(if $(JAVA_FILES),@echo google-java-format and javac -Xlint && \
		java -jar $(JAVA_FORMAT) --dry-run --set-exit-if-changed $(JAVA_FILES) && $(MAVEN) compile)

lint-node:
	$(if $(NODE_FILES),@echo biome and tsc && $(BIOME) $(NODE_FILES) && \
		$(NODE_TOOLS)/tsc --project $(CLIENTS)/node)

lint-go:
	$(if $(GO_FILES),@echo gofmt and go vet && ! $(GOFMT) -d $(GO_FILES) 2>&1 | grep . && \
		cd $(CLIENTS)/go $(foreach file,$(GO_FILES),&& $(GO) vet $(abspath $(file))))

# Two routines cannot pin search_path, and pgspot checks that they qualify every name.  It cannot
# parse all PL/pgSQL, so it reads only the bodies for which that matters.  It also stops at a
# body that is not a string (RETURN ..., BEGIN ATOMIC).
PGSPOT = $(TOOLS)/pgspot --proc-without-search-path 'outbox.maintain()' \
	--proc-without-search-path 'outbox.handler(function text,run_as name,timeout interval)'
lint-sql: $(DATA_built)
	@echo pgspot
	@$(PGSPOT) --no-plpgsql $(DATA_built)
	@$(PGSPOT) src/admin/maintain.sql
	@echo plpgsql_check
	@$(WITH_TEST_CLUSTER) -e $(EXTENSION) -e plpgsql_check psql -Xq -f scripts/lint.sql

# An object in build/lint stands for a source file that passed both checks.
LINT_CPPFLAGS = -isystem $(includedir_server) $(filter-out -I$(includedir_server),$(CPPFLAGS))
lint-c: $(patsubst %.c,build/lint/%.o,$(wildcard $(filter src/%.c test/model/%.c,$(FILES))))
build/lint/%.o: %.c $(HEADER_FILES) .clang-tidy build/pg_config.out
	@echo "clang-tidy, $(CC) -Werror: $<"
	@mkdir -p $(@D)
	@$(TOOLS)/clang-tidy --quiet $< -- $(LINT_CPPFLAGS) -fno-caret-diagnostics
	@$(CC) $(CFLAGS) -Wall -Wextra -Wno-unused-parameter -Werror $(LINT_CPPFLAGS) -c $< -o $@
