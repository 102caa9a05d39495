"""Seeded programs of several streams, which are free of races under PyTorch's allocator.

PyTorch promises that freed memory stays mapped, and serves only later tensors of the same stream
and pool. A program here relies on all of that, and on nothing about which block a tensor gets. The
generator follows the order of the work with vector clocks, and adds just the waits that this needs.
"""

import random
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

MIB = 1 << 20
# The default stream, three of PyTorch's pool, and an external one.
STREAMS = 5
POOLS = 2
SIZES = [(1, 4096), (4096, MIB), (MIB, 10 * MIB), (10 * MIB, 64 * MIB)]

# The name of a method of the interpreter, and its arguments.
Step = tuple[Any, ...]
# For each stream, how much of its work comes first.
Clock = tuple[int, ...]
START: Clock = (0,) * STREAMS


class Program(NamedTuple):
    seed: int
    steps: list[Step]
    # What bounds the memory ("nothing", "device" or "fraction"), and to how many bytes.
    bound: str
    room: int
    # The order in which the streams run their last work.
    last_order: list[int]


def join(a: Clock, b: Clock) -> Clock:
    return tuple(map(max, a, b))


def moved(clock: Clock, stream: int, count: int) -> Clock:
    return (*clock[:stream], count, *clock[stream + 1 :])


@dataclass
class Tensor:
    number: int
    size: int
    # The stream and MemPool whose later tensors may get its memory.
    cache: tuple[int, int | None] | None
    # The work on its memory, that of earlier owners included.
    writes: Clock
    reads: Clock = START
    recorded: set[int] = field(default_factory=set)
    graphs: int = 0
    has_contents: bool = False


class Generator:
    def __init__(self, seed: int) -> None:
        self.random = choices = random.Random(seed)
        self.steps: list[Step] = []
        self.streams = choices.sample(range(STREAMS), choices.randint(2, STREAMS))
        # The others only read and write, so the allocator may never hear of them.
        self.allocating = self.streams[: choices.randint(1, len(self.streams))]
        self.sizes = [self.new_size() for _ in range(choices.randint(1, 4))]
        self.most_live = choices.randint(64, 256) * MIB
        self.bound = choices.choice(["nothing", "device", "fraction"])
        self.has_private_pools = choices.random() < 0.4
        self.clocks, self.host = [START] * STREAMS, START
        self.events: list[Clock] = []
        # For each stalled stream, how much of its work can run.
        self.stalls: dict[int, int] = {}
        self.tensors: list[Tensor] = []
        self.freed: defaultdict[object, Clock] = defaultdict(lambda: START)
        self.graphs: dict[int, tuple[Tensor, Tensor]] = {}
        self.count = self.peak_live = 0
        self.is_capturing = False

    def new_size(self) -> int:
        return self.random.randint(*self.random.choices(SIZES, [1, 1, 2, 4])[0])

    def any_stream(self) -> int:
        return self.random.choice(self.streams)

    def any_written(self) -> Tensor | None:
        written = [tensor for tensor in self.tensors if tensor.has_contents]
        return self.random.choice(written) if written else None

    def order_after(self, stream: int, work: Clock) -> None:
        for other, count in enumerate(work):
            if count > max(self.clocks[stream][other], self.host[other]):
                self.wait(stream, other, count)

    def wait(self, stream: int, other: int, count: int) -> None:
        events = [at for at, event in enumerate(self.events) if event[other] >= count]
        if events:
            self.steps.append(("wait_event", stream, events[0]))
            self.clocks[stream] = join(self.clocks[stream], self.events[events[0]])
        else:
            self.steps.append(("wait_stream", stream, other))
            self.clocks[stream] = join(self.clocks[stream], self.clocks[other])

    def launch(self, step: Step, stream: int, read: Tensor | None, written: Tensor | None) -> None:
        if read:
            self.order_after(stream, read.writes)
        if written:
            self.order_after(stream, join(written.writes, written.reads))
        count = self.clocks[stream][stream] + 1
        self.clocks[stream] = moved(self.clocks[stream], stream, count)
        if read:
            read.reads = moved(read.reads, stream, count)
        if written:
            written.writes, written.has_contents = moved(written.writes, stream, count), True
        self.steps.append(step)

    def new_tensor(self, size: int, cache: tuple[int, int | None] | None) -> Tensor:
        self.count += 1
        self.tensors.append(Tensor(self.count, size, cache, self.freed[cache] if cache else START))
        self.peak_live = max(self.peak_live, sum(tensor.size for tensor in self.tensors))
        return self.tensors[-1]

    def allocate(self) -> None:
        size = self.random.choice(self.sizes) if self.random.random() < 0.6 else self.new_size()
        if size + sum(tensor.size for tensor in self.tensors) > self.most_live:
            return self.drop()
        stream = self.random.choice(self.allocating)
        is_private = self.has_private_pools and not self.is_capturing and self.random.random() < 0.2
        pool = self.random.randrange(POOLS) if is_private else None
        tensor = self.new_tensor(size, (stream, pool))
        self.steps.append(("allocate", tensor.number, size, stream, pool))
        return self.fill(tensor, stream if self.random.random() < 0.8 else self.any_stream())

    def fill(self, tensor: Tensor, stream: int) -> None:
        self.launch(
            ("fill", tensor.number, stream, self.random.randint(1, 255)), stream, None, tensor
        )

    def write(self) -> None:
        if tensor := self.any_written():
            self.fill(tensor, self.any_stream())

    def read(self) -> None:
        if tensor := self.any_written():
            stream = self.any_stream()
            self.launch(("read", tensor.number, stream), stream, tensor, None)
            # PyTorch forgets the streams that are recorded during a capture.
            if self.random.random() < 0.25 and not self.is_capturing:
                tensor.recorded.add(stream)
                self.steps.append(("record_stream", tensor.number, stream))
            if self.random.random() < 0.5:
                self.drop(tensor)

    def copy(self) -> None:
        source, target, stream = self.any_written(), self.any_written(), self.any_stream()
        if source and target and source is not target:
            self.launch(("copy", target.number, source.number, stream), stream, source, target)

    def drop(self, tensor: Tensor | None = None) -> None:
        tensor = tensor or self.any_written()
        if tensor and not tensor.graphs:
            work = join(tensor.writes, tensor.reads)
            for stream in tensor.recorded - {tensor.cache and tensor.cache[0]}:
                work = moved(work, stream, 0)
            self.freed[tensor.cache] = join(self.freed[tensor.cache], work)
            self.tensors.remove(tensor)
            self.steps.append(("drop", tensor.number))

    def record_event(self) -> None:
        stream = self.any_stream()
        self.events.append(self.clocks[stream])
        self.steps.append(("record_event", stream))

    def synchronize(self) -> None:
        stream = self.any_stream()
        if all(self.clocks[stream][other] <= count for other, count in self.stalls.items()):
            self.host = join(self.host, self.clocks[stream])
            self.steps.append(("synchronize", stream))

    def stall(self) -> None:
        stream = self.any_stream()
        if stream in self.stalls:
            del self.stalls[stream]
            self.steps.append(("resume", stream))
        else:
            self.stalls[stream] = self.host[stream]
            self.launch(("stall", stream), stream, None, None)

    def empty_cache(self) -> None:
        self.steps.append(("empty_cache",))

    def replace_pool(self) -> None:
        """PyTorch 2.16's expandable segments can crash if a pool goes before its tensors."""
        pool = self.random.randrange(POOLS)
        if not any(tensor.cache and tensor.cache[1] == pool for tensor in self.tensors):
            self.steps.append(("replace_pool", pool))

    def capture(self) -> None:
        """The graph copies a tensor to its output by way of scratch memory."""
        if not (source := self.any_written()) or len(self.graphs) == 2:
            return
        output = self.new_tensor(source.size, None)
        source.graphs, output.graphs = source.graphs + 1, 1
        self.graphs[output.number] = source, output
        self.steps.append(("begin_capture", output.number, source.number))
        self.is_capturing = True
        # PyTorch voids the capture if a request on another stream finds memory short.
        others = [self.read, self.drop, *[self.allocate] * (self.bound == "nothing")]
        for _ in range(self.random.randrange(4)):
            self.random.choice(others)()
        self.is_capturing = False
        self.steps.append(("end_capture",))

    def replay(self) -> None:
        if self.graphs:
            number, stream = self.random.choice(list(self.graphs)), self.any_stream()
            self.launch(("replay", number, stream), stream, *self.graphs[number])

    def drop_graph(self) -> None:
        if self.graphs:
            number = self.random.choice(list(self.graphs))
            for tensor in self.graphs.pop(number):
                tensor.graphs -= 1
            self.steps.append(("drop_graph", number))


def generate(seed: int) -> Program:
    made = Generator(seed)
    weights = {
        made.allocate: 30,
        made.read: 20,
        made.drop: 8,
        made.copy: 8,
        made.write: 4,
        made.stall: 6,
        made.synchronize: 6,
        made.record_event: 3,
        made.empty_cache: 1,
    }
    if made.has_private_pools:
        weights |= {made.capture: 3, made.replay: 6, made.drop_graph: 2, made.replace_pool: 1}
    choices = made.random
    for add in choices.choices(list(weights), list(weights.values()), k=choices.randint(10, 60)):
        add()
    for tensor in made.tensors:
        if tensor.has_contents:
            stream = made.any_stream()
            made.launch(("read", tensor.number, stream), stream, tensor, None)
    # From too little for most allocators to enough for any.
    room = int(made.peak_live * choices.uniform(1, 2)) + choices.randint(0, 64) * MIB + 2 * MIB
    return Program(seed, made.steps, made.bound, room, choices.sample(range(STREAMS), STREAMS))
