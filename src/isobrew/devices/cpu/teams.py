"""The compiled code with which a caller and the pool's helpers run a program's steps.

Each caller leads a team. A member takes tasks from its own share of a step and then from the others'. A step is over
when its tasks are, not when every member has turned up, so a late or descheduled thread holds nobody back. Whoever
finishes the last task opens the next step, so the line that members spin on is written once a step.

A team numbers its tasks on from step to step and from run to run, so nothing is ever reset and a late member can claim
nothing. Only a claim lets a helper touch the caller's memory, and the run cannot end while it holds one.

The helpers are dealt round the teams that are present, so that they and the callers together just fill the cores.
"""

import contextlib
from collections.abc import Iterator

from .builder import Int, IrBuilder
from .isa import InstructionSet
from .waiting import SPACING, peek, repeat_while, spin

MAX_THREADS = 1024
MAX_TEAMS = 64  # the bits of a word. Further callers work alone.
STEP_WORDS = 3  # a function, its arguments, and the number of tasks to call it for
SPINS_BEFORE_SLEEP = 3000  # about a millisecond
RUNNING = 2**63 - 1

# The pool's words. The locks are the interpreter's, which need no GIL and which every system has.
PRESENT, CORES, HELPERS, YIELD, ACQUIRE, RELEASE = range(6)  # PRESENT has a bit for each team
ASLEEP = SPACING  # a flag for each helper
LOCKS = ASLEEP + MAX_THREADS  # and the lock that it sleeps on
TEAMS = LOCKS + MAX_THREADS

# A team's words. The open step has the tasks from BEGIN to END, in WIDTH shares. STEP is null between runs.
END, WIDTH, BEGIN, STEP, LAST, CLOCK, THREADS, CAPACITY = range(8)
DONE = SPACING
PRESENT_UNTIL = 2 * SPACING  # a time, or RUNNING
MEMBERS = 3 * SPACING
NEXT_TASK, TAKEN = range(2)  # a member's words: in its share, and whether some helper is this member
TEAM_WORDS = MEMBERS + MAX_THREADS * SPACING
POOL_WORDS = TEAMS + MAX_TEAMS * TEAM_WORDS


def _grace(isa: InstructionSet) -> int:
    """Ticks for which a caller keeps its core after a run, on its way to the next: about half a millisecond."""
    return 2**20 if isa.is_x86 else 2**15


@contextlib.contextmanager
def _default_float_mode(f: IrBuilder) -> Iterator[None]:
    """Another library may have told this thread to flush subnormals, or to round another way."""
    if f.isa.is_x86:
        saved, wanted = f.variable("i32"), f.variable("i32")
        f.call("void", "llvm.x86.sse.stmxcsr", ("ptr", saved))
        f.store("i32", 0x1F80, wanted)
        f.call("void", "llvm.x86.sse.ldmxcsr", ("ptr", wanted))
        yield
        f.call("void", "llvm.x86.sse.ldmxcsr", ("ptr", saved))
    elif f.isa.name == "neon":
        saved = f.call("i64", "llvm.aarch64.get.fpcr")
        f.call("void", "llvm.aarch64.set.fpcr", ("i64", 0))
        yield
        f.call("void", "llvm.aarch64.set.fpcr", ("i64", saved))
    else:
        yield


class _Builder(IrBuilder):
    """For a function of `%pool`. Addresses are held as integers."""

    def word(self, base: str, index: Int) -> str:
        return self.at(base, index, "i64")

    def get(self, base: str, index: Int = 0) -> str:
        return peek(self, self.word(base, index))

    def put(self, base: str, index: Int, value: Int) -> None:
        self.do(f"store atomic i64 {value}, ptr {self.word(base, index)} release, align 8")

    def change(self, operation: str, base: str, index: Int, value: Int) -> str:
        """Returns what the word held."""
        return self.let(f"atomicrmw {operation} ptr {self.word(base, index)}, i64 {value} seq_cst")

    def replaces(self, pointer: str, old: Int, new: Int) -> str:
        swap = self.let(f"cmpxchg ptr {pointer}, i64 {old}, i64 {new} seq_cst monotonic")
        return self.let(f"extractvalue {{i64, i1}} {swap}, 1")

    def pointer(self, address: Int) -> str:
        return self.let(f"inttoptr i64 {address} to ptr")

    def both(self, a: str, b: str) -> str:
        return self.let(f"and i1 {a}, {b}")

    def local(self, value: Int) -> str:
        self.store("i64", value, slot := self.variable("i64"))
        return slot

    def value(self, slot: str) -> str:
        return self.load("i64", slot)

    def grow(self, slot: str, more: Int = 1) -> None:
        self.store("i64", self.add(self.value(slot), more), slot)

    def bits(self, operation: str, mask: Int) -> str:
        flags = [] if operation == "ctpop" else [("i1", 0)]
        return self.call("i64", f"llvm.{operation}.i64", ("i64", mask), *flags)

    def drop_lowest_bit(self, slot: str) -> None:
        self.store("i64", self.integer("and", self.value(slot), self.add(self.value(slot), -1)), slot)

    def team(self, number: Int) -> str:
        return self.word("%pool", self.add(TEAMS, self.multiply(number, TEAM_WORDS)))

    def member(self, team: str, number: Int) -> str:
        return self.word(team, self.add(MEMBERS, self.multiply(number, SPACING)))

    def wait(self, spins: str) -> None:
        spin(self, spins, self.pointer(self.get("%pool", YIELD)))

    def tasks(self, step: Int) -> str:
        return self.load("i64", self.word(self.pointer(step), 2))

    def run_task(self, step: Int, task: Int, me: Int) -> None:
        kernel, arguments = (self.load("ptr", self.word(self.pointer(step), i)) for i in range(2))
        self.do(f"call void {kernel}(ptr {arguments}, i64 {task}, i64 {me})")

    def run_step(self, step: Int, me: Int) -> None:
        with self.when(self.compare("sgt", tasks := self.tasks(step), 0)), self.loop(0, tasks) as task:
            self.run_task(step, task, me)

    def stamp(self, cursor: str) -> None:
        """Notes the time for a profile, unless the cursor is null."""
        with self.when(self.compare("ne", place := self.get(cursor), 0)):
            self.store("i64", self.clock(), self.pointer(place))
            self.put(cursor, 0, self.add(place, 8))


def _present(f: _Builder, bit: str) -> str:
    """The teams that share the cores: this one, and those that are running or have only just stopped."""
    present = f.local(f.get("%pool", PRESENT))
    with f.when(f.compare("ne", f.value(present), bit)):
        with f.when(f.compare("eq", f.integer("and", f.value(present), bit), 0)):
            f.store("i64", f.integer("or", f.change("or", "%pool", PRESENT, bit), bit), present)
        others, now = f.local(f.value(present)), f.clock()
        with repeat_while(f, lambda: f.compare("ne", f.value(others), 0)):
            other = f.bits("cttz", f.value(others))
            with f.when(f.compare("slt", f.get(f.team(other), PRESENT_UNTIL), now)):
                rest = f.integer("xor", f.integer("shl", 1, other), -1)
                f.change("and", "%pool", PRESENT, rest)  # if that team has just come back, its next step repairs this
                f.store("i64", f.integer("and", f.value(present), rest), present)
            f.drop_lowest_bit(others)
    return f.value(present)


def _open_next(f: _Builder, number: Int, me: Int, first: Int) -> None:
    """Opens a step, or ends the run. A step that no other thread could help with is run on the spot."""
    team, bit, step, goes_on = f.team(number), f.integer("shl", 1, number), f.local(first), f.local(1)
    with repeat_while(f, lambda: f.compare("ne", f.value(goes_on), 0)):
        f.store("i64", 0, goes_on)
        f.stamp(f.word(team, CLOCK))
        here = f.value(step)
        is_over = f.compare("eq", here, f.get(team, LAST))
        with f.when(is_over):
            f.put(team, STEP, 0)
        with f.when(f.let(f"xor i1 {is_over}, 1")):
            present, tasks = _present(f, bit), f.tasks(here)
            teams, rank = (f.bits("ctpop", mask) for mask in (present, f.integer("and", present, f.add(bit, -1))))
            spare = f.least(f.integer("sub", f.get(team, CAPACITY), teams), f.get("%pool", HELPERS))
            dealt = f.integer("sdiv", f.add(f.integer("sub", spare, rank), f.add(teams, -1)), teams)
            width = f.add(f.choose(f.compare("sgt", dealt, 0), "i64", dealt, 0), 1)
            width = f.least(width, f.least(f.get(team, THREADS), tasks))
            # A helper that the team has lost must hand the work back.
            is_alone = f.compare("sle", f.choose(f.compare("eq", me, 0), "i64", width, tasks), 1)
            with f.when(is_alone):
                f.run_step(here, me)
                f.grow(step, 8 * STEP_WORDS)
                f.store("i64", 1, goes_on)
            with f.when(f.let(f"xor i1 {is_alone}, 1")):
                # In this order, a member that reads END, WIDTH and BEGIN finds them of one step, or finds no tasks.
                begin = f.get(team, END)
                for index, value in (BEGIN, begin), (WIDTH, width), (STEP, here), (END, f.add(begin, tasks)):
                    f.put(team, index, value)
                with f.when(f.compare("sgt", width, 1)), f.loop(0, f.add(width, -1)) as k:
                    _wake(f, f.add(f.multiply(k, teams), rank))


def _wake(f: _Builder, helper: Int) -> None:
    flag = f.add(ASLEEP, helper)
    with f.when(f.compare("ne", f.get("%pool", flag), 0)):  # noqa: SIM117
        with f.when(f.compare("ne", f.change("xchg", "%pool", flag, 0), 0)):
            lock = f.pointer(f.get("%pool", f.add(LOCKS, helper)))
            f.do(f"call void {f.pointer(f.get('%pool', RELEASE))}(ptr {lock})")


def _take_part(f: _Builder, number: Int, me: Int, seen: str, spins: str, following: str) -> None:
    """Does what it can of the open step, unless it has `seen` that. If that ends the step, it sets `following`."""
    team = f.team(number)
    with f.when(f.compare("ne", end := f.get(team, END), f.value(seen))):
        f.store("i64", end, seen)
        width, begin = f.get(team, WIDTH), f.get(team, BEGIN)
        with f.when(f.both(f.compare("slt", begin, end), f.compare("slt", me, width))):
            f.store("i64", 0, spins)
            visit = f.local(0)

            def has_shares() -> str:
                return f.both(f.compare("slt", f.value(visit), width), f.compare("eq", f.get(team, END), end))

            with repeat_while(f, has_shares):
                owner = f.integer("urem", f.add(me, f.value(visit)), width)
                f.grow(visit)
                finished = _take_share(f, team, me, owner, begin, f.share(f.integer("sub", end, begin), owner, width))
                # Told before the other shares are looked at, so that the next step need not wait for that.
                with f.when(f.compare("sgt", finished, 0)):  # noqa: SIM117
                    with f.when(f.compare("eq", f.add(f.change("add", team, DONE, finished), finished), end)):
                        f.store("i64", f.add(f.get(team, STEP), 8 * STEP_WORDS), following)
                        f.store("i64", width, visit)


def _take_share(f: _Builder, team: str, me: Int, owner: Int, begin: str, share: tuple[str, str]) -> str:
    """Returns how many tasks it ran."""
    start, stop = (f.add(begin, bound) for bound in share)
    counter, finished, found, task = f.word(f.member(team, owner), NEXT_TASK), f.local(0), f.local(0), f.local(0)

    def has_tasks() -> str:
        f.store("i64", now := peek(f, counter), found)
        f.store("i64", f.choose(f.compare("slt", now, start), "i64", start, now), task)
        return f.compare("slt", f.value(task), stop)

    with repeat_while(f, has_tasks), f.when(f.replaces(counter, f.value(found), f.add(f.value(task), 1))):
        f.run_task(f.get(team, STEP), f.integer("sub", f.value(task), begin), me)
        f.grow(finished)
    return f.value(finished)


def _open_following(f: _Builder, number: Int, me: Int, following: str) -> None:
    with f.when(f.compare("ne", step := f.value(following), 0)):
        f.store("i64", 0, following)
        _open_next(f, number, me, step)


def caller_source(isa: InstructionSet) -> str:
    """Runs the steps on up to so many threads. Unless `clock` is null, it gets the time before each and at the end."""
    f = _Builder(isa, "ptr %pool, i64 %steps, i64 %count, i64 %threads, i64 %clock")
    last = f.add("%steps", f.multiply("%count", 8 * STEP_WORDS))
    number = f.local(f.choose(f.compare("sgt", "%threads", 1), "i64", 0, MAX_TEAMS))
    leads = f.local(0)
    with repeat_while(
        f, lambda: f.both(f.compare("eq", f.value(leads), 0), f.compare("slt", f.value(number), MAX_TEAMS))
    ):
        until = f.word(f.team(f.value(number)), PRESENT_UNTIL)
        with f.when(f.compare("ne", old := peek(f, until), RUNNING)), f.when(f.replaces(until, old, RUNNING)):
            f.store("i64", 1, leads)
        f.grow(number, f.integer("sub", 1, f.value(leads)))
    with _default_float_mode(f):
        with f.when(f.compare("eq", f.value(leads), 0)):
            f.stamp(cursor := f.local("%clock"))
            with f.when(f.compare("sgt", "%count", 0)), f.loop("%steps", last, 8 * STEP_WORDS) as step:
                f.run_step(step, 0)
                f.stamp(cursor)
        with f.when(f.compare("ne", f.value(leads), 0)):
            _lead(f, f.value(number), last)
    return f.text()


def _lead(f: _Builder, number: str, last: Int) -> None:
    team, cores = f.team(number), f.get("%pool", CORES)
    capacity = f.choose(f.compare("slt", cores, "%threads"), "i64", "%threads", cores)
    for index, value in (LAST, last), (CLOCK, "%clock"), (THREADS, "%threads"), (CAPACITY, capacity), (STEP, "%steps"):
        f.put(team, index, value)
    seen, spins, following = f.local(-1), f.local(0), f.local("%steps")
    with repeat_while(f, lambda: f.compare("ne", f.get(team, STEP), 0)):
        _open_following(f, number, 0, following)
        _take_part(f, number, 0, seen, spins, following)
        with f.when(f.both(f.compare("eq", f.value(following), 0), f.compare("ne", f.get(team, STEP), 0))):
            f.wait(spins)
    f.put(team, PRESENT_UNTIL, f.add(f.clock(), _grace(f.isa)))


def helper_source(isa: InstructionSet) -> str:
    """Never returns. After a run it spins for a moment, in case of another, and then sleeps."""
    f = _Builder(isa, "ptr %pool, i64 %helper")
    flag = f.add(ASLEEP, "%helper")
    with _default_float_mode(f), repeat_while(f, lambda: "true"):
        present = f.get("%pool", PRESENT)

        def is_dealt() -> str:
            return f.compare("eq", f.get("%pool", PRESENT), present)

        with f.when(f.compare("ne", present, 0)):
            teams, rest = f.bits("ctpop", present), f.local(present)
            position, rank = f.divide("%helper", teams)
            with f.when(f.compare("sgt", rank, 0)), f.loop(0, rank):
                f.drop_lowest_bit(rest)
            number, me = f.bits("cttz", f.value(rest)), f.add(position, 1)
            team, seen, spins, idle, following, is_member = f.team(number), *map(f.local, (-1, 0, 0, 0, 0))
            member = f.member(team, me)

            def stays() -> str:
                has_core = f.compare("slt", f.add("%helper", teams), f.get(team, CAPACITY))
                return f.both(f.both(is_dealt(), has_core), f.compare("slt", f.value(idle), SPINS_BEFORE_SLEEP))

            with repeat_while(f, stays):
                # A member's number selects scratch memory, so the helper that had it must have let go.
                with f.when(f.compare("eq", f.value(is_member), 0)):
                    f.store("i64", f.integer("xor", f.change("xchg", member, TAKEN, 1), 1), is_member)
                with f.when(f.compare("ne", f.value(is_member), 0)):
                    _take_part(f, number, me, seen, spins, following)
                    _open_following(f, number, me, following)
                is_needed = f.both(f.compare("ne", f.get(team, STEP), 0), f.compare("slt", me, f.get(team, THREADS)))
                is_needed = f.let(f"or i1 {is_needed}, {f.compare('eq', f.value(spins), 0)}")
                f.store("i64", f.choose(is_needed, "i64", 0, f.add(f.value(idle), 1)), idle)
                with f.when(f.compare("eq", f.get(team, END), f.value(seen))):
                    f.wait(spins)
                with f.when(f.compare("eq", f.value(is_member), 0)):
                    f.wait(spins)
            with f.when(f.compare("ne", f.value(is_member), 0)):
                f.put(member, TAKEN, 0)
        # A wake-up that is missed costs one step's help, since each step looks for sleepers.
        f.change("xchg", "%pool", flag, 1)
        must_sleep = f.local(1)
        with f.when(f.let(f"xor i1 {is_dealt()}, 1")):  # unless someone has taken the flag, and so releases the lock
            f.store("i64", f.integer("xor", f.change("xchg", "%pool", flag, 0), 1), must_sleep)
        with f.when(f.compare("ne", f.value(must_sleep), 0)):
            lock = f.pointer(f.get("%pool", f.add(LOCKS, "%helper")))
            f.let(f"call i32 {f.pointer(f.get('%pool', ACQUIRE))}(ptr {lock}, i32 1)")
    return f.text()
