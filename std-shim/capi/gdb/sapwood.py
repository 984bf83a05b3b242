"""gdb commands for Sapwood's tasks, in a live process or a core file.

Load it with `source sapwood.py`, and see `help sapwood`. It needs no debug information for Sapwood:
the library describes its own layout in the string `sapwood_debug_info`.
"""

import bisect
import contextlib
import itertools
import json
import os
import struct

import gdb
import gdb.unwinder

VERSION = 1
WORD = 8

# The registers that a task saves, in order. None is one that unwinding does not need.
SAVED_REGISTERS = {
    "i386:x86-64": ("rip", "rsp", ["rbx", "rbp", "r12", "r13", "r14", "r15"]),
    "aarch64": ("pc", "sp", [f"x{n}" for n in range(19, 29)] + [None] * 8 + ["x29"]),
}


def read(address, size):
    return bytes(gdb.selected_inferior().read_memory(address, size))


def number(address, size=WORD):
    return int.from_bytes(read(address, size), "little")


@contextlib.contextmanager
def in_c():
    """Has expressions read as C, whatever the language of the selected frame."""
    before = gdb.parameter("language")
    gdb.execute("set language c", to_string=True)
    try:
        yield
    finally:
        gdb.execute(f"set language {before}", to_string=True)


class Library:
    """What the library says about itself: offsets by name, and where its runtimes list their tasks."""

    def __init__(self):
        try:
            with in_c():
                pointer = gdb.parse_and_eval("*(char **)&sapwood_debug_info")
                text = pointer.string() if pointer else None
        except gdb.error as error:
            raise gdb.GdbError(f"Cannot read Sapwood's state: {error}") from None
        if text is None:
            raise gdb.GdbError("No Sapwood runtime has started.")
        self.facts, self.runtimes = {}, []
        for name, *values in map(str.split, text.splitlines()):
            if name == "runtime":
                self.runtimes.append([int(value) for value in values])
            else:
                self.facts[name] = int(values[0])
        if self["version"] != VERSION:
            raise gdb.GdbError("This script is for another version of Sapwood.")

    def __getitem__(self, name):
        return self.facts[name]

    def text(self, address, header=0):
        """The `&str` at `address`, or the pointer to one that follows `header` bytes. It may be null."""
        start, length = (number(address + self[part]) for part in ("str.start", "str.length"))
        if not start:
            return None
        return read(start + header, length).decode(errors="replace") if length else ""

    def tasks(self):
        """The tasks that have not ended, in order of id."""
        tasks = []
        for references, *lists in self.runtimes:
            for listed in lists if number(references) else []:
                start, length = (number(listed + self[part]) for part in ("vec.start", "vec.length"))
                pointers = struct.unpack(f"<{length}Q", read(start, length * WORD)) if length else []
                tasks += [Task(self, pointer + self["arc.value"]) for pointer in pointers]
        return sorted((task for task in tasks if not task.has("done")), key=lambda task: task.id)


class Task:
    def __init__(self, library, address):
        self.library, self.address = library, address
        self.id = self.field("id")
        self.state = self.field("state", 4)

    def field(self, name, size=WORD):
        return number(self.address + self.library[f"task.{name}"], size)

    def has(self, bits):
        return self.state & self.library[f"state.{bits}"] != 0

    def word(self, name, header=0):
        words = self.field("words")
        return self.library.text(words + self.library[f"words.{name}"], header) if words else None

    def name(self):
        return self.word("name")

    def label(self):
        name = self.name()
        return f"task {self.id}" + ("" if name is None else f" {json.dumps(name, ensure_ascii=False)}")

    def spawn_site(self):
        library, index = self.library, self.field("call_site", 2)
        site = self.word("site", library["arc.value"])
        if site is not None:
            return json.dumps(site, ensure_ascii=False)[1:-1]
        if not index:
            location = self.field("location")
            line = number(location + library["location.line"], 4)
            return f"{library.text(location + library['location.file'])}:{line}"
        call = number(library["call_sites"] + index * WORD) - 1
        place = gdb.find_pc_line(call)
        if place.symtab:
            return f"{place.symtab.filename}:{place.line}"
        with in_c():
            return str(gdb.parse_and_eval(f"(void (*)()){call}"))

    def activity(self, by_short_id, threads):
        library = self.library
        if not self.has("waiting") or self.has("notified"):
            thread = self.thread(threads)
            if thread:
                return f"running on thread {thread.num}"
            return "runnable" if self.field("stack_base") else "not started"
        reason = self.field("reason")
        if not reason & 1:
            return f"parked on {library.text(reason)}"
        lock = reason - 1
        if self.lacks_stack():
            return "parked on mutex"
        holder = by_short_id.get(number(number(lock + library["lock.holder"]), 4))
        holder = holder.label() if holder else "a task that has ended or is not listed"
        return f"parked on mutex {number(lock + library['lock.name']):#x}, held by {holder}"

    def lacks_stack(self):
        """Whether this is a core file with zeros in place of the task's stack."""
        saved = self.field("stopped_at")
        return saved != 0 and number(saved + self.library["saved.base"]) == 0

    def thread(self, threads):
        """The thread that is on the task's stack, if there is one."""
        stack = range(self.field("stack_low"), self.field("stack_base"))
        return next((thread for thread, pointer in threads if pointer in stack), None)

    def live_stacks(self, field="stopped_at"):
        """The part in use of each stack that it has left, innermost first."""
        stacks, saved = [], self.field(field)
        while saved:
            stacks.append(range(*(number(saved + self.library[end]) for end in ("saved.sp", "saved.base"))))
            saved = number(saved + self.library["saved.outer"])
        return stacks


@contextlib.contextmanager
def keeping_selection():
    thread, level = gdb.selected_thread(), gdb.selected_frame().level()
    try:
        yield
    finally:
        thread.switch()
        gdb.execute(f"frame {level}", to_string=True)


def stack_pointers():
    """Each stopped thread, with its stack pointer."""
    threads = []
    with keeping_selection():
        for thread in gdb.selected_inferior().threads():
            if thread.is_stopped():
                # A core file also lists a thread without registers for each task's thread-locals.
                with contextlib.suppress(gdb.error):
                    thread.switch()
                    threads.append((thread, int(gdb.newest_frame().read_register("sp"))))
    return threads


class FrameId:
    def __init__(self, sp, pc):
        self.sp, self.pc = sp, pc


class Splice(gdb.unwinder.Unwinder):
    """Makes a suspended task the caller of a thread's innermost frame.

    A core file's registers cannot be written, and a live process's had better not be.
    """

    def __init__(self):
        super().__init__("sapwood")
        self.enabled = False
        self.replaced, self.registers, self.stacks = None, {}, []

    def __call__(self, pending):
        pc, sp = pending.read_register("pc"), pending.read_register("sp")
        if (int(pc), int(sp)) != self.replaced:
            return None
        # gdb wants each caller's frame above its callee's.
        info = pending.create_unwind_info(FrameId(gdb.Value(WORD).cast(sp.type), pc))
        for name, value in self.registers.items():
            info.add_saved_register(name, gdb.Value(value.to_bytes(WORD, "little"), pending.read_register(name).type))
        return info

    def is_in_task(self, frame):
        return any(int(frame.read_register("sp")) in stack for stack in self.stacks)

    def is_first(self, frame):
        return int(frame.read_register("sp")) == self.stacks[0].start

    @contextlib.contextmanager
    def showing(self, task):
        top = gdb.newest_frame()
        architecture = top.architecture().name()
        if architecture not in SAVED_REGISTERS:
            raise gdb.GdbError(f"Sapwood does not run on {architecture}.")
        pc, sp, others = SAVED_REGISTERS[architecture]
        library, saved = task.library, task.field("stopped_at")
        places = {pc: library["saved.pc"], sp: library["saved.sp"]}
        places.update((name, library["saved.registers"] + n * WORD) for n, name in enumerate(others) if name)
        self.registers = {name: number(saved + offset) for name, offset in places.items()}
        self.replaced = (int(top.read_register("pc")), int(top.read_register("sp")))
        self.stacks = task.live_stacks()
        try:
            self.switch(True)
            frame = gdb.newest_frame()
            while frame.older() and not self.is_first(frame):
                frame = frame.older()
            frame.select()
            yield
        finally:
            self.switch(False)

    def switch(self, enabled):
        self.enabled = TASK_FRAMES.enabled = enabled
        gdb.invalidate_cached_frames()


class TaskFrames:
    """Leaves out the borrowed thread's frame, and those of the worker that last ran the task."""

    name, priority, enabled = "sapwood", 1000, False

    def filter(self, frames):
        frames = itertools.dropwhile(lambda it: not SPLICE.is_first(it.inferior_frame()), frames)
        frames = itertools.takewhile(lambda it: SPLICE.is_in_task(it.inferior_frame()), frames)
        # A switch of stacks poses as a signal's frame.
        return (it for it in frames if it.inferior_frame().type() != gdb.SIGTRAMP_FRAME)


SPLICE, TASK_FRAMES = Splice(), TaskFrames()
gdb.unwinder.register_unwinder(None, SPLICE, replace=True)
gdb.frame_filters[TASK_FRAMES.name] = TASK_FRAMES


def describe(tasks):
    """A line for each of `tasks`, by id."""
    by_short_id, threads = {task.id & 0xFFFFFFFF: task for task in tasks}, stack_pointers()
    return {
        task.id: f"{task.label()}, spawned at {task.spawn_site()}, {task.activity(by_short_id, threads)}"
        for task in tasks
    }


def run_in(task, command, threads):
    thread = task.thread(threads)
    with keeping_selection():
        if thread:
            thread.switch()
            gdb.execute(command)
        elif task.lacks_stack():
            print("Its stack is not in the core file. `sapwood gcore` writes one that has it.")
        elif task.field("stopped_at"):
            with SPLICE.showing(task):
                gdb.execute(command)
        else:
            print("It has no frames.")


def apply(which, command):
    tasks = Library().tasks()
    chosen = [task for task in tasks if which in ("all", str(task.id), task.name())]
    if not chosen and which != "all":
        raise gdb.GdbError(f"There is no task {which!r}. Give an id or a name from `sapwood tasks`, or `all`.")
    lines, threads = describe(tasks), stack_pointers()
    for task in chosen:
        print(f"\n{lines[task.id]}")
        run_in(task, command, threads)


def add_stacks(core):
    """Writes the tasks' stacks into `core`, a file that `gcore` has just made of this process."""
    core.seek(32)
    (table,) = struct.unpack("<Q", core.read(8))
    core.seek(56)
    (count,) = struct.unpack("<H", core.read(2))
    core.seek(table)
    # Each entry has a type, flags, an offset, two addresses, two sizes and an alignment.
    entries = struct.iter_unpack("<IIQQQQQQ", core.read(count * 56))
    segments = sorted((start, size, offset) for _, _, offset, start, _, size, _, _ in entries)
    threads = stack_pointers()
    for task in Library().tasks():
        stacks = task.live_stacks()
        if task.thread(threads):
            stacks = [range(task.field("stack_low"), task.field("stack_base"))] + task.live_stacks("outer")
        for stack in stacks:
            start, size, offset = segments[bisect.bisect(segments, (stack.start + 1,)) - 1]
            if start <= stack.start and stack.stop <= start + size:
                core.seek(offset + stack.start - start)
                core.write(read(stack.start, len(stack)))


class Sapwood(gdb.Command):
    """Look at Sapwood's tasks."""

    def __init__(self):
        super().__init__("sapwood", gdb.COMMAND_STACK, prefix=True)

    def invoke(self, argument, from_tty):
        gdb.execute("help sapwood")


class Tasks(gdb.Command):
    """List the tasks of every runtime: where each was spawned, and what it waits for."""

    def __init__(self):
        super().__init__("sapwood tasks", gdb.COMMAND_STACK)

    def invoke(self, argument, from_tty):
        print("\n".join(describe(Library().tasks()).values()) or "No tasks.")


class Backtrace(gdb.Command):
    """Print a task's backtrace.
    Usage: sapwood bt ID|NAME|all [OPTIONS OF bt]"""

    def __init__(self):
        super().__init__("sapwood bt", gdb.COMMAND_STACK)

    def invoke(self, argument, from_tty):
        which, _, options = argument.strip().partition(" ")
        apply(which, f"bt {options}")


class Apply(gdb.Command):
    """Run a command with a task's frames in place of the thread's.
    Usage: sapwood apply ID|NAME|all COMMAND
    For example: sapwood apply 7 frame apply level 3 info locals
    The command must not resume the program."""

    def __init__(self):
        super().__init__("sapwood apply", gdb.COMMAND_STACK)

    def invoke(self, argument, from_tty):
        which, _, command = argument.strip().partition(" ")
        apply(which, command)


class Core(gdb.Command):
    """Write a core file that has every task's stack.
    Usage: sapwood gcore FILE
    gdb's own gcore leaves out the mappings that have guard markers, and warns that a read failed."""

    def __init__(self):
        super().__init__("sapwood gcore", gdb.COMMAND_FILES, gdb.COMPLETE_FILENAME)

    def invoke(self, argument, from_tty):
        if not argument:
            raise gdb.GdbError("Name the file to write.")
        gdb.execute(f"gcore {argument}")
        with open(os.path.expanduser(argument), "r+b") as core:
            add_stacks(core)


Sapwood(), Tasks(), Backtrace(), Apply(), Core()
