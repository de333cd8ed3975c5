"""A seeded fault campaign: break `ensketch run` at random, resume it, and compare every byte.

    python benchmarks/faults.py [--runs 100] [--seed 0] [--only FAULT ...]

A trial fails if a broken store opens and gives other values than the uninterrupted run's, or if
the resumed store differs from that one in any file, or if it loses one of the user's files that are
put among its own before the resume. A killed `ensketch append` must also leave a sketch that opens,
the shorter or the longer. Full disks need root, to mount a tmpfs.
"""

import argparse
import io
import multiprocessing
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from collections import Counter
from contextlib import ExitStack, redirect_stderr, redirect_stdout, suppress
from pathlib import Path

from harness import measure, table

FLAGS = ["--k=256", "--anomaly=month", "--analyses=eof", "--no-report", "--workers=2"]
FLAGS += ["--option=eof.n-modes=3", "--option=eof.refine=false"]
SECONDS_PER_RUN = 180
USERS_FILES = ["notes.txt", "big.partial", "plots/a.png", "eof/map.png", "projection/c/0/readme"]


class Unsafe(Exception):
    """The product broke one of its promises."""


def command(arguments, log, most_bytes):
    from ensketch.cli.app import main

    os.setsid()
    with Path(log).open("a") as file:
        os.dup2(file.fileno(), 2)
    sys.stdout = io.StringIO()
    if most_bytes:
        resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
    sys.exit(main(arguments))


def modules_of_a_run(source, out):
    from ensketch.cli.app import main

    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        main(["run", source, "--out", out, *FLAGS])
    return [name for name in sys.modules if not name.startswith("__")]


class Trial:
    """One store, and the runs that write to it. They fork from a process with the imports done."""

    def __init__(self, source, out, log):
        self.source, self.out, self.log = source, str(out), log
        self.theirs, self.edited, self.flags = {}, {}, []
        self.appended = None

    def start(self, *flags, most_bytes=None):
        arguments = ["run", self.source, "--out", self.out, *FLAGS, *flags]
        if self.appended:
            arguments = ["append", self.out, self.appended, "--workers=2"]
        context = multiprocessing.get_context("forkserver")
        self.process = context.Process(target=command, args=(arguments, self.log, most_bytes))
        self.process.start()
        return self

    def wait(self):
        self.process.join(SECONDS_PER_RUN)
        if self.process.exitcode is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            raise Unsafe("the run hung")
        return self.process.exitcode

    def signal(self, number):
        if self.process.is_alive():
            with suppress(ProcessLookupError):
                os.kill(self.process.pid, number)
        return self.wait()

    def crates(self):
        return sum(not file.suffix for file in Path(self.out).glob(".ensketch/work/*/first/*/*"))

    def until(self, condition):
        while self.process.is_alive() and not condition():
            time.sleep(0.002)

    def files(self):
        import fsspec

        fs, root = fsspec.url_to_fs(self.out, use_listings_cache=False)
        return {name[len(root) :]: fs.cat_file(name) for name in fs.find(root)}

    def add_users_files(self):
        """Returns them. A folder that no run has begun to fill would be refused with them."""
        import fsspec

        fs, root = fsspec.url_to_fs(self.out, **({} if "://" in self.out else {"auto_mkdir": True}))
        fs.invalidate_cache()
        begun = fs.exists(f"{root}/.ensketch")
        added = {f"/{name}": name.encode() for name in USERS_FILES if begun}
        for name, data in added.items():
            fs.pipe_file(root + name, data)
        return added

    def readings(self):
        """What each reader gets. A reader that refuses the store is left out."""
        import xarray as xr

        import ensketch as es

        readers = {
            "ensketch projection": lambda: es.open_sketch(self.out).projection.load(
                scheduler="sync"
            ),
            "ensketch audit": lambda: es.open_sketch(self.out).audit,
            "ensketch eof": lambda: es.open_sketch(self.out).load("eof"),
            "xarray projection": lambda: xr.open_zarr(self.out, chunks=None).load(),
            "xarray eof": lambda: xr.open_zarr(self.out, group="eof", chunks=None).load(),
        }
        found = {}
        for name, read in readers.items():
            with suppress(es.InputError if "ensketch" in name else Exception):
                found[name] = read()
        return found


class Campaign:
    """Each fault's method leaves the store broken, and says whether the fault hit live work."""

    def __init__(self, folder, gate, stack):
        self.folder, self.gate, self.stack, self.known = folder, gate, stack, {}
        write_input(folder / "input")
        write_input(folder / "member", members=[4])
        write_input(folder / "times", year=2020, steps=60)
        loaded = measure(modules_of_a_run, str(folder / "input"), str(folder / "first"), runs=1)
        multiprocessing.set_forkserver_preload([*loaded.result, "s3fs"])

    def trial(self, name, place):
        out = self.folder / name / "out.zarr"
        out.parent.mkdir()
        source = str(self.folder / "input")
        if place == "s3":
            source, out = "s3://input/tas.zarr", f"s3://output/{name}.zarr"
        return Trial(source, out, str(self.folder / f"{name}.log"))

    def reference(self, place):
        """The uninterrupted run: its files, what readers get, and how long it took."""
        if place not in self.known:
            if place == "s3":
                upload(self.folder / "input")
            trial, requests = self.trial(f"reference-{place}", place).start(), self.gate.requests
            start = time.monotonic()
            assert trial.wait() == 0, Path(trial.log).read_text()
            cost = time.monotonic() - start, self.gate.requests - requests
            self.known[place] = trial.files(), trial.readings(), *cost
            assert len(self.known[place][1]) == 5
        return self.known[place]

    def kill_driver(self, trial, rng, number=signal.SIGKILL):
        """After a random number of changes to the store, so that brief steps are hit as well."""
        trial.start()
        if rng.random() < 0.5:
            time.sleep(rng.uniform(0, self.reference("local")[2]))
        else:
            marks = [*self.reference("local")[0], "/.ensketch/staged", "/.ensketch/work"]
            trial.until(Path(trial.out + rng.choice(sorted(marks))).exists)
        return trial.signal(number) != 0

    def terminate(self, trial, rng):
        return self.kill_driver(trial, rng, signal.SIGTERM)

    def kill_worker(self, trial, rng):
        import psutil

        trial.start("--cluster=local")
        crates = rng.randint(1, 5)
        trial.until(lambda: trial.crates() >= crates)
        children = psutil.Process(trial.process.pid).children()
        rng.choice([child for child in children if "spawn_main" in str(child.cmdline())]).kill()
        if trial.wait():
            raise Unsafe("the run did not survive the loss of a worker")
        return True

    def full_disk(self, trial, rng):
        disk = Path(trial.out).parent
        size = f"size={int(2 ** rng.uniform(3, 13))}k"
        subprocess.run(["mount", "-t", "tmpfs", "-o", size, "tmpfs", disk], check=True)
        self.stack.callback(subprocess.run, ["umount", disk], check=True)
        status = trial.start().wait()
        subprocess.run(["mount", "-o", "remount,size=200m", disk], check=True)
        return self.failed_clearly(trial, status, "No space left on device")

    def file_size_limit(self, trial, rng):
        status = trial.start(most_bytes=int(2 ** rng.uniform(12, 20))).wait()
        return self.failed_clearly(trial, status, "File too large")

    def damage(self, trial, rng, whole, change):
        trial.start()
        if not whole:
            crates = rng.randint(2, 6)
            trial.until(lambda: trial.crates() >= crates)
            trial.signal(signal.SIGKILL)
        trial.wait()
        files = sorted(p for p in Path(trial.out).rglob("*") if p.is_file() and p.stat().st_size)
        chunks = [path for path in files if "/projection/c/" in str(path)]
        change(file := rng.choice(chunks if chunks and rng.random() < 0.4 else files), rng)
        if file.name == "run.toml" and file.exists():  # which must pass for the user's edit
            trial.edited = {"/run.toml": file.read_bytes()}
        return True

    def flip_unfinished(self, trial, rng):
        return self.damage(trial, rng, False, flip)

    def flip_finished(self, trial, rng):
        return self.damage(trial, rng, True, flip)

    def delete_unfinished(self, trial, rng):
        return self.damage(trial, rng, False, lambda path, _: path.unlink())

    def delete_finished(self, trial, rng):
        return self.damage(trial, rng, True, lambda path, _: path.unlink())

    def other_sketch(self):
        """A finished run of the same input with another seed."""
        other = self.folder / "other.zarr"
        if not other.exists():
            trial = Trial(str(self.folder / "input"), other, str(self.folder / "other.log"))
            assert trial.start("--seed=1").wait() == 0
        return other

    def half_copied(self, trial, rng):
        """Part of another sketch is copied over this one, or part of this one over that."""
        trial.start().wait()
        own, other = Path(trial.out), self.other_sketch()
        if rng.random() < 0.5:
            other = own.rename(own.with_name("remade.zarr"))
            shutil.copytree(self.other_sketch(), own)
        # The root says which sketch a store is, and the notes which run it belongs to.
        files = [path.relative_to(other) for path in sorted(other.rglob("*")) if path.is_file()]
        naming = [p for p in files if len(p.parts) == 1 or p.parts[0] == ".ensketch"]
        rest = [path for path in files if path not in naming]
        copied = rng.sample(rest, rng.randrange(1, len(rest)))
        for path in copied + (naming if other.name == "remade.zarr" else []):
            shutil.copyfile(other / path, own / path)
        return True

    def stopped_overwrite(self, trial, rng):
        shutil.copytree(self.other_sketch(), trial.out)
        trial.theirs, trial.flags = trial.add_users_files(), ["--overwrite"]
        mark = Path(trial.out, rng.choice(["zarr.json", "eof/zarr.json", "audit/zarr.json"]))
        trial.start("--overwrite").until(lambda: not mark.exists())
        time.sleep(rng.uniform(0, 0.1))
        return trial.signal(signal.SIGKILL) != 0

    def before_append(self, trial, what):
        """Give the trial a copy of the finished run's store, and make its command an append."""
        self.reference("local")
        shutil.copytree(self.folder / "reference-local/out.zarr", trial.out)
        trial.appended = str(self.folder / what)
        return trial

    def append_reference(self, what):
        """As `reference`, for an append of a member or of later times."""
        if what not in self.known:
            trial = self.before_append(self.trial(f"reference-{what}", "local"), what)
            start = time.monotonic()
            assert trial.start().wait() == 0, Path(trial.log).read_text()
            self.known[what] = trial.files(), trial.readings(), time.monotonic() - start
            assert len(self.known[what][1]) == 5
        return self.known[what]

    def kill_append(self, trial, rng):
        """At any time, while the longer sketch is written, or while it is moved in."""
        files, _, seconds = self.append_reference(what := rng.choice(["member", "times"]))
        self.before_append(trial, what)
        trial.theirs, when, root = trial.add_users_files(), rng.randrange(3), Path(trial.out)
        trial.start()
        if when == 0:
            time.sleep(rng.uniform(0, seconds))
        elif when == 1:
            own = [name for name in sorted(files) if name.startswith(("/projection", "/order"))]
            trial.until(Path(root, ".ensketch/work/longer" + rng.choice(own)).exists)
        else:
            trial.until(lambda: not (root / "zarr.json").exists())
            time.sleep(rng.uniform(0, 0.02))
        return trial.signal(signal.SIGKILL) != 0

    def s3_passing_errors(self, trial, rng):
        errors, before = (
            ["InternalError", "SlowDown", "ServiceUnavailable", "cut"],
            self.gate.faults,
        )
        chance = 6 / self.reference("s3")[3]
        self.gate.fault = lambda *_: rng.choice(errors) if rng.random() < chance else None
        if trial.start().wait():
            raise Unsafe("the run did not survive passing errors")
        return self.gate.faults > before

    def s3_outage(self, trial, rng):
        last = self.gate.requests + rng.randrange(self.reference("s3")[3] - 10)
        self.gate.fault = lambda *_: "AccessDenied" if self.gate.requests > last else None
        return self.failed_clearly(trial, trial.start().wait(), "s3://")

    def s3_kill_driver(self, trial, rng):
        last = self.gate.requests + rng.randrange(self.reference("s3")[3])
        trial.start().until(lambda: self.gate.requests > last)
        return trial.signal(signal.SIGKILL) != 0

    def failed_clearly(self, trial, status, cause):
        said = Path(trial.log).read_text()
        if status and (status != 1 or cause not in said or "Traceback" in said):
            raise Unsafe(f"status {status} without a clear reason")
        return status != 0

    def judge(self, fault, number, rng):
        """Raises Unsafe, or returns whether the fault hit."""
        place = "s3" if fault.startswith("s3") else "local"
        files, readings, *_ = self.reference(place)
        trial = self.trial(str(number), place)
        hit = getattr(self, fault)(trial, rng)
        self.gate.fault = lambda *_: None
        found = trial.readings()
        if trial.appended:
            files, longer, _ = self.append_reference(Path(trial.appended).name)
            if sum("ensketch" in reader for reader in found) < 3:
                raise Unsafe("the sketch or a result no longer opens")
            if found["ensketch projection"].shape == longer["ensketch projection"].shape:
                readings = longer
        for reader, got in found.items():
            # Zarr itself fills absent chunks, and has no checksum on metadata.
            exempt = "xarray" in reader and fault in (
                "flip_finished",
                "delete_finished",
                "half_copied",
            )
            if not exempt and not got.identical(readings[reader]):
                raise Unsafe(f"the broken store opened with wrong values ({reader})")
        files = files | (trial.theirs or trial.add_users_files()) | trial.edited
        if trial.start(*trial.flags).wait():
            raise Unsafe("the resume failed")
        resumed = trial.files()
        if odd := [name for name in {*files, *resumed} if files.get(name) != resumed.get(name)]:
            raise Unsafe(f"the resumed store differs in {sorted(odd)[:4]}")
        return hit


def flip(path, rng):
    data = bytearray(path.read_bytes())
    data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
    path.write_bytes(data)


def write_input(folder, members=range(4), year=2000, steps=240):
    import numpy as np
    import xarray as xr

    folder.mkdir()
    time_axis = xr.date_range(f"{year}-01", periods=steps, freq="MS")
    coords = {"time": time_axis, "lat": np.linspace(-80, 80, 72), "lon": np.arange(144) * 2.5}
    for member in members:
        rng = np.random.default_rng([member, year])
        values = 280 + rng.standard_normal((steps, 72, 144), np.float32)
        values[:, 10:20, 30:60] = np.nan
        dataset = xr.Dataset({"tas": (("time", "lat", "lon"), values)}, coords)
        dataset.to_netcdf(
            folder / f"tas_r{member + 1}.nc", encoding={"tas": {"chunksizes": (12, 72, 144)}}
        )


def upload(folder):
    import s3fs
    import xarray as xr

    for bucket in ("input", "output"):
        s3fs.S3FileSystem().mkdir(bucket)
    member = xr.load_dataset(folder / "tas_r1.nc").drop_encoding()
    encoding = {"tas": {"chunks": (40, 72, 144), "compressors": None}}
    member.to_zarr("s3://input/tas.zarr", encoding=encoding)


# How often each fault comes in every 28 runs.
FAULTS = {"kill_driver": 5, "terminate": 1, "kill_worker": 1, "full_disk": 3, "file_size_limit": 1}
FAULTS |= {"flip_unfinished": 2, "flip_finished": 3, "delete_unfinished": 1, "delete_finished": 2}
FAULTS |= {"s3_passing_errors": 1, "s3_outage": 1, "s3_kill_driver": 1}
FAULTS |= {"half_copied": 2, "stopped_overwrite": 1, "kill_append": 3}


def main():
    from flaky_s3 import serve

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=FAULTS)
    options = parser.parse_args()
    cycle = options.only or [fault for fault, share in FAULTS.items() for _ in range(share)]
    if os.geteuid() and not options.only:
        print("Not root: full disks are left out.")
        cycle = [fault for fault in cycle if fault != "full_disk"]
    warnings.simplefilter("ignore")
    os.environ["PYTHONWARNINGS"] = "ignore"
    runs, hits, failures = Counter(), Counter(), Counter()
    with tempfile.TemporaryDirectory() as name, serve() as gate, ExitStack() as stack:
        campaign = Campaign(Path(name), gate, stack)
        for number in range(options.runs):
            fault = cycle[number % len(cycle)]
            runs[fault] += 1
            try:
                hits[fault] += campaign.judge(
                    fault, number, random.Random(f"{options.seed}/{number}")
                )
            except Unsafe as error:
                failures[fault] += 1
                log = Path(name, f"{number}.log").read_text()[-800:]
                print(f"Run {number}, {fault}: {error}\n{log}", flush=True)
            gate.fault = lambda *_: None
            stack.close()
            shutil.rmtree(Path(name, str(number)))
    row = table("Fault", "Runs", "It hit the run", "Failures")
    for fault in runs:
        row(fault.replace("_", " "), runs[fault], hits[fault], failures[fault])
    row("all", runs.total(), hits.total(), failures.total())
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
