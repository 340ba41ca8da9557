# `make demo` and `make test` install what they need on a fresh Debian machine.

PYTHON ?= python3
BIN := .venv/bin
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)

DEMO_DEBS := gcc libc6-dev python3-dev python3-venv libasound2-dev libasound2-plugins alsa-utils mosquitto
TEST_DEBS := $(DEMO_DEBS) chromium device-tree-compiler espeak-ng git mosquitto-clients mtools openssl pipewire \
	pipewire-bin pulseaudio-utils iproute2 sox systemd wireplumber
SLOW_DEBS := $(TEST_DEBS) cpio debian-archive-keyring dosfstools dpkg-dev libmpv2 e2fsprogs fdisk g++ kmod pulseaudio mmdebstrap \
	openssh-client qemu-system-arm qemu-user qemu-user-static systemd-container

# $(call debs,PACKAGES) installs those that are missing, and asks for no password if none is.
debs = @missing=$$(for p in $(1); do dpkg-query -W -f '$${Status}' $$p 2>/dev/null | grep -q 'ok installed' || echo $$p; done); \
	[ -z "$$missing" ] || { $(SUDO) apt-get update -q && $(SUDO) env DEBIAN_FRONTEND=noninteractive \
	apt-get -o DPkg::Lock::Timeout=300 install -qy --no-install-recommends $$missing; }

.PHONY: demo test test-slow lint demo-debs test-debs slow-debs

demo: .venv/has-alsa+plot
	$(BIN)/duomic demo --out demo

test: lint .venv/has-torch
	$(BIN)/pytest -q -n 2

lint: .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

test-slow: slow-debs .venv/has-test .venv/has-torch
	$(BIN)/pytest -m slow

demo-debs:
	$(call debs,$(DEMO_DEBS))

test-debs:
	$(call debs,$(TEST_DEBS))

slow-debs:
	$(call debs,$(SLOW_DEBS))

$(BIN)/uv: | demo-debs
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q uv

.venv/has-test: | test-debs

# Through pip, so that its settings can point to a CPU build.
.venv/has-torch: | $(BIN)/uv
	$(BIN)/pip install -q --no-compile torch==2.13.0
	touch $@

comma := ,
.venv/has-%: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install -q --compile-bytecode -p .venv -e '.[$(subst +,$(comma),$*)]'
	touch $@
