"""A CPU target that compiles for AArch64, and runs each launch in a qemu-user process."""

import ctypes
import mmap
import subprocess
import tempfile
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from unittest import mock

from anytile import cpu, ir, llvm, runtime
from anytile.cpu import job as jobs
from anytile.cpu import linker
from anytile.runtime import backends

WAY = runtime.Mode.SIMULATOR  # whose back end it stands in for
MACHINE = llvm.MACHINES["aarch64"]
LINKER, EMULATOR = "aarch64-linux-gnu-gcc", "qemu-aarch64"
BASE = 1 << 45  # where the guest maps the job, its arenas and the arrays
THREADS = 2

GUEST = """
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
void *KERNEL(void *job);
void anytile_poll(void *job) {}
void anytile_memmove_(void *to, void *from, size_t size) { memmove(to, from, size); }
int main(int count, char **arguments) {
    int file = open(arguments[1], O_RDWR);
    void *job = mmap((void *)BASE, lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE,
                     MAP_SHARED | MAP_FIXED, file, 0);
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], 0, KERNEL, job);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], 0);
}
"""


@cache
def routine(name):
    return linker.build(MACHINE, linker.routine(name))


def with_its_routines(code):
    called = [routine(name) for name in code.routines if name != "anytile_poll"]
    return {code}.union(*map(with_its_routines, called))


def in_pages(size):
    return -(-size // mmap.PAGESIZE) * mmap.PAGESIZE


def merged(spans):
    result = []
    for low, high in sorted(spans):
        if result and low < result[-1][1]:
            low, high = result[-1][0], max(high, result.pop()[1])
        result.append((low, high))
    return result


class Guest:
    def __init__(self, binary, folder):
        self.layout, self.folder, self.launches = binary.layout, folder, 0
        (folder / "main.c").write_text(GUEST)
        for code in with_its_routines(binary.code):
            (folder / f"{code.name}.o").write_bytes(code.data)
        names = {"KERNEL": llvm.symbol_name(binary.code.name), "BASE": BASE, "THREADS": THREADS}
        sources = [*folder.glob("*.[co]"), *(f"-D{name}={x}" for name, x in names.items())]
        subprocess.run([LINKER, "-static", *sources, "-lm", "-o", folder / "guest"], check=True)

    def bind(self, *words):
        return partial(self.run, words[:3], words[3:])

    def run(self, grid, words, stream):
        dtypes = [parameter.dtype for parameter in self.layout.parameters]
        job, arena_bytes = jobs.layout(dtypes), in_pages(self.layout.arena_bytes)
        words, records, at = list(words), [], 0
        for dtype in dtypes:
            records += [at] * (dtype is ir.MEMORY)
            at += 4 if dtype is ir.MEMORY else 1
        job_bytes = in_pages(self.layout.job_bytes)
        read_log = job_bytes + THREADS * arena_bytes
        size, copies = read_log + in_pages(jobs.READ_LOG_BYTES), {}
        for low, high in merged(tuple(words[at + 1 : at + 3]) for at in records):
            copies[low, high] = size + low % mmap.PAGESIZE  # keeps the alignment
            size = in_pages(copies[low, high] + high - low)
        for at in records:
            low = next(low for low, high in copies if low <= words[at + 1] <= words[at + 2] <= high)
            shift = BASE - low + next(start for span, start in copies.items() if span[0] == low)
            words[at : at + 3] = [address + shift for address in words[at : at + 3]]

        image = bytearray(size)
        fixed = 1, job_bytes, arena_bytes, 0, 0, BASE + read_log
        job.pack_into(image, 0, *jobs.ABSOLUTE_RECORD, *grid, *fixed, *words)
        for (low, high), start in copies.items():
            image[start : start + high - low] = ctypes.string_at(low, high - low)
        (file := self.folder / "memory").write_bytes(image)
        subprocess.run([EMULATOR, self.folder / "guest", file], check=True)
        image = file.read_bytes()
        for (low, high), start in copies.items():
            ctypes.memmove(low, image[start : start + high - low], high - low)
        self.launches += 1


class EmulatedBackend(cpu.Backend):
    def __init__(self, folder):
        super().__init__(cpu.Target(MACHINE), lambda key, make: make())
        self.folder, self.guests = folder, []

    @property
    def launches(self):
        return sum(guest.launches for guest in self.guests)

    def load(self, binary):
        self.guests.append(Guest(binary, Path(tempfile.mkdtemp(dir=self.folder))))
        return self.guests[-1]


@contextmanager
def available():
    """Gives the back end of the launches inside `runtime.interpreting(WAY)`."""
    with tempfile.TemporaryDirectory() as folder:
        backend = EmulatedBackend(folder)
        with mock.patch.dict(
            backends._backends, {(runtime.Device.of(runtime.HOST), True): backend}
        ):
            yield backend
