"""A stand-in on the CPU for CUDA graphs, as unforgiving as they are.

A recording has no effects. A replay reads its inputs at the addresses that they had, writes its
results to the same addresses each time, and spoils all that the pool's other recordings left there.
"""

import contextlib
import ctypes
import weakref

import torch


def storages(values):
    return [x.untyped_storage() for x in values if torch.is_tensor(x)]


def at_its_address(x):
    if not torch.is_tensor(x):
        return x
    storage = x.untyped_storage()
    borrowed = torch._C._construct_storage_from_data_pointer(
        storage.data_ptr(), x.device, storage.nbytes()
    )
    return x.new_empty(0).set_(borrowed, x.storage_offset(), x.shape, x.stride())


class Graph:
    def __init__(self, pool, run, inputs, results, allocated):
        self.pool, self.run, self.inputs = pool, run, [at_its_address(x) for x in inputs]
        given = {storage._cdata for storage in storages(inputs)}
        self.results = [None if x._cdata in given else x for x in storages(results)]
        self.memory = [x for x in self.results if x is not None] + storages(allocated)
        pool.add(self)

    def replay(self):
        for other in self.pool:
            if other is not self:
                other.spoil()
        for storage, new in zip(self.results, storages(self.run(list(self.inputs))), strict=True):
            if storage is not None:
                storage.copy_(new)

    def spoil(self):
        for storage in self.memory:
            ctypes.memset(storage.data_ptr(), 255, storage.nbytes())  # also under a tracer

    def __del__(self):
        self.spoil()


class Recorder:
    device = torch.device("cpu")
    new_pool = weakref.WeakSet
    in_order = contextlib.nullcontext

    def is_recording(self):
        return False

    def allocate(self, shape, strides, dtype):
        self.allocated.append(torch.empty_strided(shape, strides, dtype=dtype))
        self.allocated[-1].untyped_storage().fill_(0)
        return self.allocated[-1]

    def record(self, pool, make_inputs, run):
        self.allocated = []
        inputs = make_inputs()
        before = [storage.clone() for storage in storages(inputs)]
        with torch.random.fork_rng(devices=[]):
            results = run(list(inputs))
        for storage, old in zip(storages(inputs), before, strict=True):
            storage.copy_(old)
        graph = Graph(pool, run, inputs, results, self.allocated)
        graph.spoil()
        return graph, inputs, results
