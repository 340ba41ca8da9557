"""Turn Raspberry Pi OS Lite (64-bit) into a duomic image, with a manifest for Raspberry Pi Imager."""

import argparse
import datetime
import hashlib
import json
import lzma
import os
import platform
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from duomic import __version__
from duomic.errors import DuomicError
from duomic.storage.files import replacing
from installer import SOURCE, assistant, release
from installer.cli import add_device_options
from installer.progress import waiting
from installer.system import require_root, require_tools, run

TOOLS = {"sfdisk": "fdisk", "mcopy": "mtools", "resize2fs": "e2fsprogs"}
BINFMT = "/usr/lib/binfmt.d/qemu-aarch64.conf"
EXTRA_BYTES = 1 << 30  # for duomic, and as much again for an assistant
INTERFACES = ["i2c", "spi", "onewire", "serial"]
DEVICES = [  # Imager's name, tag and capabilities for each
    ("Raspberry Pi 5", "pi5-64bit", [*INTERFACES, "usb_otg"]),
    ("Raspberry Pi 4", "pi4-64bit", [*INTERFACES, "usb_otg"]),
    ("Raspberry Pi 3", "pi3-64bit", INTERFACES),
    ("Raspberry Pi Zero 2 W", "pi3-64bit", [*INTERFACES, "usb_otg"]),
]
# Runs in a private mount namespace, from the folder $0. Package scripts expect /proc, /sys and /dev.
CHROOT = """set -e; cd "$0"
    mount -t proc proc root/proc; mount --rbind /sys root/sys; mount --rbind /dev root/dev
    mount --bind boot root/boot/firmware; mount --bind run root/run
    chroot root /run/source/deploy/install "$@"
    chroot root apt-get clean"""
# Per-device files that the build may create, and that the image must not hold.
IDENTITY = ["etc/machine-id", "var/lib/dbus/machine-id", "var/lib/systemd/random-seed"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("base", type=Path, help="the official .img or .img.xz file")
    parser.add_argument("output", type=Path, help="the .img file to write")
    add_device_options(parser)
    options = parser.parse_args()
    os.umask(0o022)
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that everything is unmounted
    _require(options)
    manifest = options.output.with_suffix(".json")
    with replacing(options.output, inputs=[options.base]) as image:
        _copy(options.base, image)
        boot, root = _grow(image, EXTRA_BYTES * (2 if options.assistant else 1))
        with tempfile.TemporaryDirectory(dir=release.SCRATCH) as scratch:
            features = _customise(image, boot, root, Path(scratch), options)
        _check(image, root)
    with replacing(manifest) as path:
        path.write_text(json.dumps(imager_manifest(options.output, features), indent=2) + "\n")
    print(f"Wrote {options.output}. Flash it with: {flash_command(manifest)}")


def _require(options: argparse.Namespace) -> None:
    if options.output.suffix != ".img":
        raise DuomicError(f"{options.output} must end in .img")
    if options.assistant:
        assistant.tree(Path(options.assistant))
    emulator = {} if platform.machine() == "aarch64" else {BINFMT: "qemu-user-static"}
    require_tools("building an image", TOOLS | emulator)
    require_root()


@waiting("copying the base image")
def _copy(base: Path, image: Path) -> None:
    if base.suffix != ".xz":
        run("cp", "--sparse=always", "--no-preserve=mode", "--", base, image, lines=1)
        return
    try:
        with lzma.open(base) as packed, image.open("wb") as plain:
            shutil.copyfileobj(packed, plain, 1 << 20)
    except (lzma.LZMAError, EOFError):
        raise DuomicError(f"{base} is damaged or cut short: download it again") from None


def _grow(image: Path, room: int) -> tuple[int, int]:
    """Enlarge the root partition, keeping its PARTUUID. Returns both partitions' offsets in bytes."""
    try:
        boot, root = json.loads(run("sfdisk", "--json", image))["partitiontable"]["partitions"]
    except ValueError:
        boot = root = {}
    if (boot.get("type"), root.get("type")) != ("c", "83"):
        raise DuomicError("that is not a Raspberry Pi OS image: it should have a FAT and a Linux partition")
    if image.stat().st_size < (root["start"] + root["size"]) * 512:
        raise DuomicError("the image is cut short: download it again")
    os.truncate(image, image.stat().st_size + room)
    run("sfdisk", "--quiet", "--no-reread", "--no-tell-kernel", "-N", "2", image, stdin=",+\n")
    _check(image, root["start"] * 512)
    with waiting("enlarging the image"), _loop(image, root["start"] * 512) as device:
        run("resize2fs", device)
    return boot["start"] * 512, root["start"] * 512


@waiting("checking the image's file system")
def _check(image: Path, offset: int) -> None:
    with _loop(image, offset) as device:
        run("sh", "-c", 'e2fsck -fp "$0" || [ $? = 1 ]', device)  # 1: errors were corrected


@contextmanager
def _loop(image: Path, offset: int) -> Iterator[str]:
    device = run("losetup", "--find", "--show", f"--offset={offset}", image).strip()
    try:
        yield device
    finally:
        run("losetup", "--detach", device)


def _customise(
    image: Path, boot: int, offset: int, scratch: Path, options: argparse.Namespace
) -> dict[str, object]:
    """Run the installer inside the image. Returns its `imager_features`."""
    root, fat = scratch / "root", f"{image}@@{boot}"
    for name in ("root", "boot/overlays", "run"):
        (scratch / name).mkdir(parents=True)
    with ExitStack() as stack:
        with waiting("opening the image"):
            run("mount", stack.enter_context(_loop(image, offset)), root)
            stack.callback(run, "umount", root)
            _require_fresh_64_bit(root)
            # Packages may rebuild the initramfs, so they get the whole boot partition, as a folder.
            run("mcopy", "-snm", "-i", fat, "::*", scratch / "boot")
            original = _contents(scratch / "boot")
            arguments = _stage(scratch / "run", options)
        with _preserved(root, [*IDENTITY, "etc/resolv.conf", "usr/sbin/policy-rc.d"]):
            _install(root, scratch, arguments)
        with waiting("closing the image"):
            for path, digest in _contents(scratch / "boot").items():
                if digest != original.get(path):
                    run("mcopy", "-o", "-i", fat, scratch / "boot" / path, f"::{path}")
            run("fstrim", "--quiet-unsupported", root)  # makes freed blocks sparse
            os.sync()
        return imager_features(root)


def _contents(folder: Path) -> dict[Path, str]:
    return {path.relative_to(folder): _sha256(path) for path in folder.rglob("*") if path.is_file()}


def _require_fresh_64_bit(root: Path) -> None:
    if not (root / "usr/lib/aarch64-linux-gnu/libc.so.6").exists():
        raise DuomicError("that image is not 64-bit, and numba has no 32-bit build: use the arm64 image")
    machine_id = root / "etc/machine-id"
    used = machine_id.exists() and machine_id.read_text().strip() not in ("", "uninitialized")
    if used or any(root.glob("etc/ssh/ssh_host_*")):
        raise DuomicError("that image has been booted, so its id and keys would be copied: use a fresh one")


@contextmanager
def _preserved(root: Path, names: list[str]) -> Iterator[None]:
    """Set files aside, and afterwards put back exactly what was there."""
    aside = {root / name: root / f"{name}.duomic" for name in names}
    for path, saved in aside.items():
        if os.path.lexists(path):
            path.rename(saved)
    yield
    for path, saved in aside.items():
        path.unlink(missing_ok=True)
        if os.path.lexists(saved):
            saved.rename(path)


def _stage(folder: Path, options: argparse.Namespace) -> list[str]:
    """Copy what the installer needs to `folder`, which it sees as /run. Returns its arguments."""
    release.source().copy(folder / "source")
    arguments = ["--volatile-logs", *(["--board", options.board] if options.board else [])]
    arguments += ["--typed-commands"] * options.typed_commands
    if options.assistant:
        assistant.tree(Path(options.assistant)).copy(folder / "assistant")
        arguments += ["--assistant", "/run/assistant"]
    if options.wheelhouse:
        shutil.copytree(options.wheelhouse, folder / "wheelhouse")
        arguments += ["--wheelhouse", "/run/wheelhouse"]
    return arguments


def _install(root: Path, scratch: Path, arguments: list[str]) -> None:
    print("installing inside the image, which is slow under emulation", flush=True)
    (root / "usr/sbin/policy-rc.d").write_text("#!/bin/sh\nexit 101\n")  # packages start no services
    (root / "usr/sbin/policy-rc.d").chmod(0o755)
    shutil.copy("/etc/resolv.conf", root / "etc/resolv.conf")
    passed = {
        name: value
        for name, value in os.environ.items()
        if name.lower().endswith(("_proxy", "pip_index_url"))
    }
    environment = {
        "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
        "HOME": "/run/home",
        "LC_ALL": "C.UTF-8",
        **passed,
    }
    command = [SOURCE / "deploy/with-arm64", "sh", "-c", CHROOT, scratch, *arguments]
    if subprocess.run(command, env=environment, stdin=subprocess.DEVNULL).returncode:
        raise DuomicError("the installer failed inside the image, so none was written")


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def flash_command(manifest: Path) -> str:
    """Imager makes a file: URL of the path, so it must be absolute."""
    return shlex.join(["rpi-imager", "--repo", str(manifest.resolve())])


def imager_features(root: Path) -> dict[str, object]:
    """What Imager may offer for this system. Without `init_format` it offers no settings at all."""
    cloud_init = (root / "usr/bin/cloud-init").exists()
    capabilities = ["passwordless_sudo"]
    if (root / "usr/bin/rpi-connect").exists():
        capabilities.append("rpi_connect")
    if cloud_init:  # its Raspberry Pi module sets these
        capabilities += INTERFACES + ["usb_otg"] * (root / "usr/bin/rpi-usb-gadget").exists()
    return {"init_format": "cloudinit-rpi" if cloud_init else "systemd", "capabilities": capabilities}


@waiting("taking the image's checksum")
def imager_manifest(image: Path, features: dict[str, object]) -> dict[str, object]:
    size = image.stat().st_size
    devices = [
        {"name": name, "description": name, "tags": [tag], "capabilities": capabilities}
        for name, tag, capabilities in DEVICES
    ]
    entry = {
        "name": f"duomic {__version__}",
        "description": "Raspberry Pi OS Lite (64-bit) with duomic",
        "icon": "",
        "url": image.resolve().as_uri(),
        "release_date": datetime.date.today().isoformat(),
        "image_download_size": size,
        "extract_size": size,
        "extract_sha256": _sha256(image),
        "devices": sorted({tag for _, tag, _ in DEVICES}),
        **features,
    }
    return {"imager": {"devices": devices}, "os_list": [entry]}
