"""The overlays, compiled by dtc and merged by fdtoverlay.

They are always merged into outlines of Raspberry Pi OS's trees. Name a folder of the real `bcm27*.dtb` files
in DUOMIC_DTBS (on a Pi, /boot/firmware is found by itself) to merge them into those as well.
"""

import os
import re
import subprocess
from pathlib import Path

import pytest

from duomic.hardware.boards import FIRMWARE, boards

OUTLINES = {
    "before-pi-5": """soc { #address-cells = <1>; #size-cells = <0>;
        i2s_clk_producer: i2s_clk_consumer: i2s@7e203000 {
            reg = <0x7e203000>; #sound-dai-cells = <0>; status = "disabled"; };
        i2c1: i2c@7e804000 { reg = <0x7e804000>; status = "disabled"; }; };""",
    "pi-5": """rp1 { #address-cells = <1>; #size-cells = <0>;
        i2s_clk_producer: i2s@a0000 { reg = <0xa0000>; #sound-dai-cells = <0>; status = "disabled"; };
        i2s_clk_consumer: i2s@a4000 { reg = <0xa4000>; #sound-dai-cells = <0>; status = "disabled"; };
        i2c1: i2c@74000 { reg = <0x74000>; status = "disabled"; }; };""",
}
REAL = sorted(Path(os.environ.get("DUOMIC_DTBS", "/boot/firmware")).glob("bcm271[012]-rpi-*.dtb"))


def tool(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


def overlay_for(board, folder):
    """The overlay that the board's config.txt names, compiled, and its parameters."""
    name, *parameters = re.findall(r"^dtoverlay=(.*)", (board.folder / "config.txt").read_text(), re.M)[
        0
    ].split(",")
    (source,) = FIRMWARE.glob(f"*/{name}.dts")
    tool("dtc", "-@", "-I", "dts", "-O", "dtb", "-o", folder / "hat.dtbo", source)
    return folder / "hat.dtbo", dict(parameter.split("=") for parameter in parameters)


@pytest.mark.parametrize("tree", [*OUTLINES, *REAL], ids=lambda tree: Path(tree).name)
@pytest.mark.parametrize(
    ("name", "codec", "hertz"),
    [("respeaker-v1", "wlf,wm8960", "24000000"), ("respeaker-v2", "ti,tlv320aic3104", "24576000")],
)
def test_the_merged_tree_describes_the_hat(tmp_path, tree, name, codec, hertz):
    if tree in OUTLINES:
        source, tree = f"/dts-v1/; / {{ {OUTLINES[tree]} }};", tmp_path / "pi.dtb"
        tool("dtc", "-@", "-q", "-o", tree, input=source)
    board, merged = boards()[name], tmp_path / "merged.dtb"
    tool("fdtoverlay", "-i", tree, "-o", merged, overlay_for(board, tmp_path)[0])

    def get(node, key):
        return tool("fdtget", merged, node, key)

    i2s, producer, i2c = (
        get("/__symbols__", label) for label in ("i2s_clk_consumer", "i2s_clk_producer", "i2c1")
    )
    chip, link = f"{i2c}/codec@{board.i2c_address:x}", "/duomic-sound/simple-audio-card,codec"
    assert (get(i2s, "status"), get(i2c, "status")) == ("okay", "okay")
    assert producer == i2s or get(producer, "status") == "disabled"
    assert get(i2s, "#sound-dai-cells") == "0"
    assert (get(chip, "compatible"), get(chip, "reg")) == (codec, str(board.i2c_address))
    assert get("/duomic-sound/simple-audio-card,cpu", "sound-dai") == get(i2s, "phandle")
    assert get(link, "sound-dai") == get(chip, "phandle")
    assert get(link, "clocks") == get("/duomic-mclk", "phandle")
    assert get("/duomic-mclk", "clock-frequency") == hertz
    assert (board.codec, board.mclk_hz) == (codec, int(hertz))
    for role in ("bitclock", "frame"):
        assert get("/duomic-sound", f"simple-audio-card,{role}-master") == get(link, "phandle")
    assert get("/duomic-sound", "simple-audio-card,name") == board.cards[0]


def test_the_clones_overlay_takes_its_parameters(tmp_path):
    board = boards()["wm8960"]
    overlay, parameters = overlay_for(board, tmp_path)
    assert parameters == {"card": board.cards[0]}
    assert "card" in tool("fdtget", "-p", overlay, "/__overrides__").split()
