"""What `minimaia verilog` writes: the chip, and all that it takes to use it without Python. Internal."""

from importlib import resources

from minimaia_hw.spec.config import Config

from .header import c_header
from .package import core_file, opening_comment
from .testbench import IMAGE, testbench

TOP = "minimaia"


def c_files(config: Config) -> dict[str, str]:
    """The header, and the runtime for compiled programs, which is the same for every configuration."""
    names = f"{TOP}_runtime.h", f"{TOP}_runtime.c", f"{TOP}_example.c"
    sources = {name: resources.files(__package__).joinpath(name).read_text() for name in names}
    return {f"{TOP}.h": c_header(config), **sources}


def exported_files(config: Config) -> dict[str, str]:
    """The text of each file, by name. The chip comes first."""
    from minimaia_hw.export import LINT_WAIVERS, chip_verilog  # Amaranth is slow to import.

    bench, image = testbench(config)
    waivers = "".join(f'lint_off -rule {rule} -file "*{TOP}.v"\n' for rule in LINT_WAIVERS)
    return {
        f"{TOP}.v": opening_comment(config) + chip_verilog(config),
        f"{TOP}.f": f"{TOP}.v\n",
        f"{TOP}.vlt": f"`verilator_config\n{waivers}",
        f"{TOP}.core": core_file(),
        **c_files(config),
        f"tb_{TOP}.v": bench,
        IMAGE: image,
    }
