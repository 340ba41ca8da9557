"""Debian roots and a Pi-layout base image for the deployment tests. Built once, as root, and cached."""

import hashlib
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path

REPO = Path(__file__).parents[2]
CACHE = Path.home() / ".cache/duomic-rigs"
UV = Path(sys.executable).with_name("uv")
PYTHONS = {"trixie": "3.13", "bookworm": "3.11"}
MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}
CONFIG_TXT = "dtparam=audio=on\n\n[cm5]\ndtoverlay=dwc2,dr_mode=host\n\n[all]\n"
CMDLINE_TXT = "console=tty1 root=PARTUUID=d00a1c00-02 rootfstype=ext4 rootwait\n"


def run(*command, **options) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command}:\n{done.stdout[-3000:]}{done.stderr[-3000:]}"
    return done.stdout


def put(path: Path, text: str, mode: int = 0o644) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)
    return path


def cached(name: str, build: Callable[[Path], object]) -> Path:
    path, partial = CACHE / name, CACHE / f"{name}.partial"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        run("rm", "-rf", "--one-file-system", partial)
        build(partial)
        partial.rename(path)
    return path


def root(architecture: str, suite: str = "trixie") -> Path:
    private = [REPO / "deploy/with-arm64"]
    if architecture == "amd64":
        private = ["unshare", "--mount", "--pid", "--fork", "--mount-proc"]
    script = Path(__file__).with_name("make-root")
    return cached(f"{architecture}-{suite}", lambda path: run(*private, script, architecture, suite, path))


def wheelhouse(architecture: str, suite: str = "trixie", assistant: Path | None = None) -> Path:
    """The product's own wheelhouse with the typed model, and the Debian packages that the root lacks."""

    def build(path):
        _build_wheelhouse(path, architecture, suite, *(["--assistant", assistant] if assistant else []))
        packages = run(REPO / "deploy/install", "packages", *["--assistant=yes"] * bool(assistant)).split()
        download_debs(architecture, suite, path, *packages)

    pins = hashlib.sha256((REPO / "deploy/requirements.txt").read_bytes()).hexdigest()[:8]
    return cached(f"wheelhouse-{architecture}-{suite}{'-assistant' * bool(assistant)}-{pins}", build)


def wheelhouse_for_kernels(architecture: str, suite: str = "trixie") -> Path:
    """A copy, in which compiled kernels last from run to run."""
    plain = wheelhouse(architecture, suite)
    return cached(f"{plain.name}-compiled", lambda path: run("cp", "--archive", "--link", plain, path))


@cache
def compiled_wheelhouse(architecture: str, suite: str = "trixie") -> Path:
    """With the kernels of the present source."""
    folder = wheelhouse_for_kernels(architecture, suite)
    _build_wheelhouse(folder, architecture, suite, "--compile")
    return folder


def _build_wheelhouse(folder: Path, architecture: str, suite: str, *options: object) -> None:
    target = ["--python", PYTHONS[suite], "--machine", MACHINES[architecture], "--typed-commands"]
    run(shutil.which("python3"), REPO / "deploy/build-wheelhouse", folder, *target, *options)


def download_debs(architecture: str, suite: str, folder: Path, *packages: str) -> None:
    base = root(architecture, suite)
    options = [f"Dir={base}", f"Dir::State::status={base}/var/lib/dpkg/status", "APT::Sandbox::User=root"]
    options += [f"APT::Architecture={architecture}", f"Dir::Cache::archives={folder}", "Debug::NoLocking=1"]
    flags = [f"-o{option}" for option in options]
    run("apt-get", *flags, "--yes", "--download-only", "--no-install-recommends", "install", *packages)
    shutil.rmtree(folder / "partial", ignore_errors=True)


def base_image() -> Path:
    """Debian arm64 laid out as Raspberry Pi OS Lite is: never booted, with cloud-init on a FAT partition."""
    return cached("pi-base.img", _build_base_image)


def _build_base_image(image: Path) -> None:
    tree, boot = image.with_suffix(".root"), image.with_suffix(".vfat")
    run("rm", "-rf", tree, boot)
    run("cp", "-a", root("arm64"), tree)
    (tree / "boot/firmware").mkdir()
    for path in [*tree.glob("etc/ssh/ssh_host_*"), *tree.glob("var/lib/dbus/machine-id")]:
        path.unlink()
    put(tree / "etc/machine-id", "uninitialized\n")
    put(tree / "etc/hostname", "raspberrypi\n")
    put(
        tree / "etc/fstab",
        "PARTUUID=d00a1c00-01 /boot/firmware vfat defaults 0 2\n"
        "PARTUUID=d00a1c00-02 / ext4 defaults,noatime 0 1\n",
    )
    put(
        tree / "etc/cloud/cloud.cfg.d/99-pi.cfg",
        "datasource_list: [NoCloud]\ndatasource: {NoCloud: {seedfrom: 'file:///boot/firmware/'}}\n"
        "network: {config: disabled}\nssh_genkeytypes: [ed25519]\ngrowpart: {mode: 'off'}\n",
    )
    put(
        tree / "etc/systemd/system/cloud-init-main.service.d/pi.conf",
        "[Unit]\nRequiresMountsFor=/boot/firmware\n",
    )
    put(tree / "etc/systemd/network/wired.network", "[Match]\nName=e*\n[Network]\nDHCP=ipv4\n")
    run("systemctl", f"--root={tree}", "enable", "systemd-networkd")
    _byte_compile(tree)

    run("truncate", "--size=1800M", image)
    table = "label: dos\nlabel-id: 0xd00a1c00\nstart=16384,size=131072,type=c\nstart=147456,type=83\n"
    run("sfdisk", "--quiet", image, input=table)
    run("mkfs.vfat", "-F32", "-n", "bootfs", "-C", boot, 65536)
    run("mmd", "-i", boot, "::overlays")
    files = {"config.txt": CONFIG_TXT, "cmdline.txt": CMDLINE_TXT, "user-data": "#cloud-config\n"}
    for name, text in (files | {"meta-data": "dsmode: local\ninstance-id: rpios-image\n"}).items():
        run("mcopy", "-i", boot, "-", f"::{name}", input=text)
    run("dd", f"if={boot}", f"of={image}", "bs=1M", "seek=8", "conv=notrunc,sparse")
    run("mke2fs", "-qF", "-text4", "-Lrootfs", f"-Eoffset={147456 * 512}", "-d", tree, image, "1728M")
    run("rm", "-rf", tree, boot)


def _byte_compile(tree: Path) -> None:
    """With the same Python for amd64, as byte code is the same on every processor."""
    native = root("amd64")
    loader = [
        native / "usr/lib64/ld-linux-x86-64.so.2",
        "--library-path",
        native / "usr/lib/x86_64-linux-gnu",
    ]
    folders = [tree / "usr/lib/python3.13", tree / "usr/lib/python3/dist-packages"]
    python = [*loader, native / "usr/bin/python3.13", "-m", "compileall", "-qq", "-s", tree, "-p", "/"]
    run(*python, *folders, env={"PYTHONHOME": str(native / "usr")})


def kernel() -> tuple[Path, Path]:
    """The base image's kernel, and an initramfs that does no more than mount the second virtio partition."""
    base = root("arm64")
    (vmlinuz,) = base.glob("boot/vmlinuz-*")

    def build(initrd):
        tree = initrd.with_suffix(".tree")
        (tree / "root").mkdir(parents=True, exist_ok=True)
        shutil.copy(base / "usr/bin/busybox", tree)
        version = vmlinuz.name.removeprefix("vmlinuz-")
        wanted = ["virtio_mmio", "virtio_blk", "crc32c_generic", "ext4"]
        listing = run("modprobe", "-d", base, "-S", version, "--show-depends", "--all", *wanted)
        modules = dict.fromkeys(Path(row.split()[1]) for row in listing.splitlines() if "insmod" in row)
        for module in modules:
            shutil.copy(module, tree)
        steps = [f"insmod /{module.name}" for module in modules]
        steps += ["mount -t devtmpfs dev /dev", "mount -t ext4 /dev/vda2 /root"]
        script = "".join(f"/busybox {step}\n" for step in steps)
        put(
            tree / "init",
            f"#!/busybox sh\n{script}exec /busybox switch_root /root ${{shell:-/sbin/init}}\n",
            0o755,
        )
        run("sh", "-c", 'find . | cpio -o -H newc >"$0"', initrd, cwd=tree)
        shutil.rmtree(tree)

    return vmlinuz, cached("initrd-arm64", build)
