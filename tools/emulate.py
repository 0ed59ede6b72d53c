"""Runs a command of the last build on a processor that Bochs emulates, for its results only.

The guest is a bare Linux with one core. It sees a read-only copy of the checkout, the build and
the toolchain, each at its own path, and may write to /tmp.
"""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from checkout import ROOT, environment

PROGRAMS = ["bash", "bochs", "busybox", "cpio", "depmod", "modprobe", "xorriso"]
BOOT_LOADER = ["/usr/lib/ISOLINUX/isolinux.bin", "/usr/lib/syslinux/modules/bios/ldlinux.c32"]
DRIVERS = ["ata_piix", "sr_mod", "isofs"]

KERNEL_OPTIONS = [
    "console=ttyS0 quiet",  # The command writes to the second serial port.
    "mitigations=off nosoftlockup nokaslr",
    "panic=-1 reboot=triple",  # Ends Bochs.
    "acpi=off clearcpuid=fsrm",  # Else Linux hangs or fails on some of Bochs's processors.
]

INIT = """#!/bin/busybox sh
/bin/busybox mkdir -p /proc /dev /disc /usr/bin /sbin /usr/sbin
/bin/busybox mount -t proc proc /proc
/bin/busybox --install -s
mount -t devtmpfs dev /dev
for module in {modules}; do insmod "$module"; done
until mount -r -t iso9660 /dev/sr0 /disc; do sleep 1; done
mount -t tmpfs tmp /tmp
for folder in {folders}; do mkdir -p "$folder"; mount --bind "/disc$folder" "$folder"; done
stty -F /dev/ttyS1 raw 115200
cd {root}
env {variables} {command} >/dev/ttyS1 2>&1 </dev/null
echo "The command ended with status $?"
sleep 2 # For the ports to drain.
reboot -f
"""

BOCHSRC = """cpu: model={processor}, ips=200000000, reset_on_triple_fault=0
memory: guest=2048, host=2048
display_library: term
romimage: file=/usr/share/bochs/BIOS-bochs-latest
vgaromimage: file=/usr/share/vgabios/vgabios.bin
ata0-master: type=cdrom, path=disc.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=console
com2: enabled=1, mode=file, dev=output
speaker: enabled=0
info: action=ignore
error: action=ignore
panic: action=fatal
"""


def output_of(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def shared_folders() -> list[Path]:
    output_base = (ROOT / "bazel-out").resolve().parents[2]
    build = [output_base / "execroot", output_base / "external"]
    return [ROOT, *build, *map(environment, ["build", "test", "mpi"])]


def write_first_root(work: Path, linux: Path, release: str, command: list[str]) -> None:
    """The archive with which Linux starts: a shell, the C library and the disc's drivers."""
    root = work / "root"
    subprocess.run(["depmod", "--basedir", linux, release], check=True)
    needs = output_of("modprobe", "-d", linux, "-S", release, "--show-depends", "-a", *DRIVERS)
    modules = list(dict.fromkeys(re.findall(r"^insmod (\S+)", needs, re.MULTILINE)))
    libraries = re.findall(r"(/\S+) \(0x", output_of("ldd", "/bin/bash"))
    libraries += re.findall(r"^/\S+/lib[^/]+\.so\.\d$", output_of("dpkg", "-L", "libc6"), re.M)
    for file in {"/bin/busybox", "/bin/bash", *libraries, *modules}:
        copy = root / Path(file).relative_to("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
    (root / "tmp").mkdir(exist_ok=True)
    variables = {
        "HOME": "/tmp",
        "PATH": "/bin:/usr/bin",
        "BENDAY_CACHE": environment("test").parent.parent,
        "BENDAY_NO_BUILD": 1,
    }
    (root / "init").write_text(
        INIT.format(
            modules=shlex.join(modules),
            folders=shlex.join(map(str, shared_folders())),
            root=shlex.quote(str(ROOT)),
            variables=shlex.join(f"{name}={value}" for name, value in variables.items()),
            command=shlex.join(command),
        )
    )
    (root / "init").chmod(0o755)
    subprocess.run("find . | cpio --quiet -o -H newc >../initrd", shell=True, cwd=root, check=True)


def write_disc(work: Path, kernel: Path) -> None:
    (work / "isolinux.cfg").write_text(f"default linux initrd=initrd {' '.join(KERNEL_OPTIONS)}\n")
    boot = [*map(Path, BOOT_LOADER), work / "isolinux.cfg", work / "initrd"]
    places = [(file, f"/isolinux/{file.name}") for file in boot] + [(kernel, "/isolinux/linux")]
    places += [(folder, str(folder)) for folder in shared_folders()]
    command = ["xorriso", "-report_about", "SORRY", "-outdev", str(work / "disc.iso")]
    for source, place in places:
        command += ["-map", str(source), place]
    subprocess.run([*command, "-boot_image", "isolinux", "dir=/isolinux"], check=True)


def run_guest(work: Path, processor: str) -> int:
    (work / "bochsrc").write_text(BOCHSRC.format(processor=processor))
    for name in ("console", "output"):
        (work / name).touch()
    with (work / "log").open("w") as log, (work / "output").open("rb") as output:
        # A Bochs with a debugger waits to be told to continue.
        bochs = subprocess.Popen(
            ["bochs", "-q", "-f", "bochsrc"],
            cwd=work,
            env=os.environ | {"TERM": "vt100"},
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
        )
        try:
            assert bochs.stdin is not None
            os.write(bochs.stdin.fileno(), b"continue\nquit\n")
            ended = False
            while not ended:
                time.sleep(1)
                ended = bochs.poll() is not None
                sys.stdout.buffer.write(output.read())
                sys.stdout.flush()
        finally:
            bochs.kill()
    logs = "".join((work / name).read_text(errors="replace") for name in ("console", "log"))
    if status := re.search(r"The command ended with status (\d+)", logs):
        return int(status[1])
    sys.exit(f"{logs}\nThe guest stopped before the command ended.")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--linux",
        type=Path,
        default=Path("/"),
        help="where a package of Linux is installed or unpacked",
    )
    parser.add_argument(
        "--processor", default="corei7_icelake_u", help="one that `bochs --help cpu` lists"
    )
    parser.add_argument("command", nargs=argparse.REMAINDER)
    args = parser.parse_args()
    if not args.command:
        parser.error("the command is missing")
    missing = [name for name in PROGRAMS if shutil.which(name) is None]
    missing += [file for file in BOOT_LOADER if not Path(file).exists()]
    linux = args.linux.resolve()
    kernels = sorted(linux.glob("boot/vmlinuz-*"))
    missing += [] if kernels else [str(linux / "boot/vmlinuz-*")]
    if missing:
        parser.error(f"not found: {', '.join(missing)}. docs/development.md lists the packages")
    with tempfile.TemporaryDirectory() as folder:
        work, kernel = Path(folder), kernels[-1]
        write_first_root(work, linux, kernel.name.removeprefix("vmlinuz-"), args.command)
        write_disc(work, kernel)
        return run_guest(work, args.processor)


if __name__ == "__main__":
    sys.exit(main())
