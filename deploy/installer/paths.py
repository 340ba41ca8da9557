"""Where things are on a device."""

from pathlib import Path

HOME = Path("/opt/duomic")
RELEASES = HOME / "releases"
CURRENT = HOME / "current"
INSTALLER = HOME / "installer"  # the last release that passed its health check: recovery runs its code
ASSISTANTS = HOME / "assistants"
RECORD = HOME / "installed.json"
UNDO = HOME / "undo"

SETTINGS = Path("/etc/duomic/duomic.toml")
STATE = Path("/var/lib/duomic")
MODELS = STATE / "models"
AUDIO_HOME = Path("/var/lib/duomic-audio")
ASSISTANT_STATE = Path("/var/lib/duomic-assistant")
CACHE = Path("/var/cache/duomic")
STATUS = Path("/run/duomic/status.json")
BOOTED_WITH = Path("/run/duomic-firmware")  # a digest of the boot files before any change
LOCK = Path("/run/duomic-install.lock")

UNIT = "duomic.service"
UNITS = Path("/etc/systemd/system")
USER_UNITS = Path("/etc/systemd/user")
BOOT = Path("/boot/firmware")
